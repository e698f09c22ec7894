package main

import (
	"bufio"
	"errors"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/phrase"
	"consul-auditor/internal/report"
	"consul-auditor/internal/snapshot"
)

func newDiff() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff A B [SERVICE]",
		Short: "Print the net difference between two catalogs",
		Long: `Print what leads from catalog A to catalog B. Each is a time, now, dc:NAME or a snapshot file.
Between two datacenters or clusters it compares services and config entries, and not IDs,
nodes and addresses.

Exit codes: 0 they are the same, 1 they differ, 2 it is not known.`,
		Example: `  auditor diff 14:00 14:10
  auditor diff 2h now web
  auditor diff dc:east dc:west
  auditor diff snapshot.json now`,
		Args: cobra.RangeArgs(2, 3),
	}
	load := withSettings(cmd, consulFlags, specFlags, nameFlag, stateFlag, logFlag, formatFlag(textOrJSON))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		reader, err := newCatalogReader(cmd.Context(), s.options(), firstArgument(args[2:]))
		if err != nil {
			return err
		}
		var sides [2]*snapshot.Catalog
		var reads errgroup.Group
		// Two readers of Consul would each take the connections and the rate that are meant for one.
		if isLive(args[0]) && isLive(args[1]) {
			reads.SetLimit(1)
		}
		for at := range sides {
			reads.Go(func() (err error) {
				sides[at], err = reader.read(cmd.Context(), args[at])
				return err
			})
		}
		if err := reads.Wait(); err != nil {
			return err
		}
		d := snapshot.Diff(sides[0], sides[1])
		out := bufio.NewWriter(cmd.OutOrStdout())
		if err := errors.Join(report.WriteDifference(out, s.format(), d, s.reportOptions()), out.Flush()); err != nil {
			return err
		}
		return concludeDiff(cmd, d)
	}
	return cmd
}

// concludeDiff keeps its remarks off standard output, which holds the differences alone.
func concludeDiff(cmd *cobra.Command, d *snapshot.Difference) error {
	if d.Across {
		cmd.PrintErrln("These are two datacenters or clusters, so IDs, nodes, addresses, health and counts are not compared.")
	}
	for _, doubt := range d.Doubts {
		cmd.PrintErrln("Uncertain:", report.Printable(doubt.String()))
	}
	if d.Pending > 0 {
		cmd.PrintErrln("Uncertain:", phrase.Count(d.Pending, "change"), "from a later read may have happened by then: see show --at.")
	}
	switch {
	case d.Unknown():
		return exitCode(exitIncomplete)
	case len(d.Groups) > 0:
		return exitCode(exitFindings)
	}
	cmd.PrintErrln("They are the same.")
	return nil
}
