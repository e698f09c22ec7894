package main

import (
	"bufio"
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/pipeline"
	"consul-auditor/internal/report"
	"consul-auditor/internal/store"
	"consul-auditor/internal/yamlfile"
)

const textOrJSON = "table or json"

// loadText is for the commands that have no HTML or Markdown. A config file's choice of those is for scan.
func loadText(cmd *cobra.Command, load func() (*settings, error)) (*settings, error) {
	s, err := load()
	if err == nil && s.format() != report.JSON && s.format() != report.Table {
		if s.Format = "table"; cmd.Flags().Changed("format") {
			return nil, errors.New("--format must be " + textOrJSON)
		}
	}
	return s, err
}

func firstArgument(args []string) string { return cmp.Or(args...) }

func newWatch() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "watch [SERVICE]",
		Short:   "Print changes to the catalog as they happen",
		Long:    "Print changes to the catalog, or to one service, until Ctrl-C. It keeps no state.",
		Example: "  auditor watch\n  auditor watch web --format json",
		Args:    cobra.MaximumNArgs(1),
	}
	load := withSettings(cmd, consulFlags, specFlags, formatFlag(textOrJSON))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		format, options := s.format(), s.reportOptions()
		return pipeline.Watch(cmd.Context(), s.options(), firstArgument(args), func(c catalog.Change) error {
			return report.WriteChange(cmd.OutOrStdout(), format, c, options)
		})
	}
	return cmd
}

func newHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "history [SERVICE]",
		Short:   "Print the recorded changes and findings",
		Long:    "Print what scan and serve have recorded, oldest first. It does not contact Consul.",
		Example: "  auditor history web\n  auditor history --node worker-3 --since 2h\n  auditor history --since 2027-01-01 --until 2027-01-02 --format json",
		Args:    cobra.MaximumNArgs(1),
	}
	var query store.Query
	cmd.Flags().Var((*moment)(&query.Since), "since", "start at a date, an RFC 3339 time, or a while ago, such as 2h or 7d")
	cmd.Flags().Var((*moment)(&query.Until), "until", "end there")
	cmd.Flags().StringVar(&query.Node, "node", "", "only what happened on the node of this `name`")
	cmd.Flags().IntVar(&query.Limit, "limit", 1000, "print the newest `number` of changes; 0 is all")
	load := withSettings(cmd, stateFlag, formatFlag(textOrJSON), func(f *pflag.FlagSet, s *settings) {
		f.StringVar(&s.Consul.HTTPAddr, "http-addr", s.Consul.HTTPAddr, "`address` of the Consul whose default state file is meant (CONSUL_HTTP_ADDR)")
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		query.Service = firstArgument(args)
		events, err := pipeline.History(cmd.Context(), s.options(), query)
		out, format, options, changes := bufio.NewWriter(cmd.OutOrStdout()), s.format(), s.reportOptions(), 0
		for _, e := range events {
			if e.Finding != nil {
				err = cmp.Or(err, report.WriteFindingEvent(out, format, *e.Finding, options))
				continue
			}
			if err = cmp.Or(err, report.WriteChange(out, format, e.Change, options)); e.Change.Type != catalog.Gap {
				changes++
			}
		}
		if err = cmp.Or(err, out.Flush()); err == nil && len(events) == 0 {
			cmd.PrintErrln("Nothing that matches is recorded.")
		} else if err == nil && changes > 0 && changes == query.Limit {
			cmd.PrintErrf("These are the newest %d changes. Use --since, or --limit 0 for all.\n", changes)
		}
		return err
	}
	return cmd
}

// moment is a flag for a point in time.
type moment time.Time

func (m *moment) Type() string { return "time" }

func (m *moment) String() string { return "" }

func (m *moment) Set(text string) error {
	if ago, err := yamlfile.ParseDuration(text); err == nil {
		*m = moment(time.Now().Add(-ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.Parse(layout, text); err == nil {
			*m = moment(at)
			return nil
		}
	}
	return errors.New("give a while ago (2h, 7d), a date (2027-01-02) or a time (2027-01-02T15:04:05Z)")
}
