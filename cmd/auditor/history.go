package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/store"
	"consul-auditor/internal/yamlfile"
)

func newHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [SERVICE]",
		Short: "Print the recorded changes and findings",
		Long:  "Print what scan and serve have recorded, oldest first. It does not contact Consul.",
		Example: `  auditor history web
  auditor history --node worker-3 --since 2h
  auditor history --since 2027-01-01 --until 2027-01-02 --format json`,
		Args: cobra.MaximumNArgs(1),
	}
	var query store.Query
	cmd.Flags().Var((*moment)(&query.Since), "since", "start at a date, an RFC 3339 time, or a while ago, such as 2h or 7d")
	cmd.Flags().Var((*moment)(&query.Until), "until", "end there")
	cmd.Flags().StringVar(&query.Node, "node", "", "only what happened on the node of this `name`")
	cmd.Flags().IntVar(&query.Limit, "limit", 1000, "print the newest `number` of changes; 0 is all")
	cmd.Flags().BoolVar(&query.NoHealth, "no-health", false, noHealthUsage)
	load := withSettings(cmd, stateFlag, formatFlag(textOrJSON), func(f *pflag.FlagSet, s *settings) {
		f.StringVar(&s.Consul.HTTPAddr, "http-addr", s.Consul.HTTPAddr,
			"`address` of the Consul whose default state file is meant (CONSUL_HTTP_ADDR)")
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		query.Service = firstArgument(args)
		entries, err := readHistory(cmd.Context(), s.options(), query)
		if err != nil {
			return err
		}
		changes, err := writeHistory(cmd.OutOrStdout(), s, entries)
		switch {
		case err != nil:
		case len(entries) == 0:
			cmd.PrintErrln("Nothing that matches is recorded.")
		case changes > 0 && changes == query.Limit:
			cmd.PrintErrf("These are the newest %d changes. Use --since, or --limit 0 for all.\n", changes)
		}
		return err
	}
	return cmd
}

// historyEntry is either a change, or the opening or closing of a finding.
type historyEntry struct {
	time    time.Time
	change  *catalog.Change
	finding *finding.Finding
}

func openHistory(ctx context.Context, o setup.Options) (*store.Store, error) {
	client, err := o.Consul()
	if err != nil {
		return nil, err
	}
	path, err := o.StatePath(client.Address())
	if err != nil {
		return nil, err
	}
	s, err := store.OpenReader(ctx, path, store.Options{})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no history in %s yet: auditor scan and auditor serve record it", path)
	}
	return s, err
}

// readHistory gives what is recorded, oldest first.
func readHistory(ctx context.Context, o setup.Options, q store.Query) ([]historyEntry, error) {
	s, err := openHistory(ctx, o)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	changes, changesErr := s.History(ctx, q)
	lives, livesErr := s.Lives(ctx, q)

	var entries []historyEntry
	for at := range changes {
		entries = append(entries, historyEntry{time: changes[at].Time, change: &changes[at]})
	}
	addFinding := func(at time.Time, f *finding.Finding) {
		if !at.IsZero() && !at.Before(q.Since) && (q.Until.IsZero() || !at.After(q.Until)) {
			entries = append(entries, historyEntry{time: at, finding: f})
		}
	}
	for _, life := range lives {
		addFinding(life.First.FirstSeen, &life.First)
		addFinding(life.Last.ClosedAt(), &life.Last)
	}
	slices.SortStableFunc(entries, func(a, b historyEntry) int { return a.time.Compare(b.time) })
	return entries, cmp.Or(changesErr, livesErr)
}

// writeHistory also counts the changes to which the limit applies.
func writeHistory(w io.Writer, s *settings, entries []historyEntry) (changes int, err error) {
	out := bufio.NewWriter(w)
	format := s.format()
	options := s.reportOptions()
	for _, e := range entries {
		if e.finding != nil {
			err = report.WriteFindingEvent(out, format, *e.finding, options)
		} else {
			err = report.WriteChange(out, format, *e.change, options)
		}
		if err != nil {
			return changes, err
		}
		if e.change != nil && e.change.Type != catalog.Gap && e.change.Type != catalog.HealthChanged {
			changes++
		}
	}
	return changes, out.Flush()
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
