package main

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/report"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/store"
	"consul-auditor/internal/timetext"
)

const timeUsage = "a while ago (2h, 7d), a time of day in UTC (14:05), a date or an RFC 3339 time"

func newHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [SERVICE]",
		Short: "Print the recorded changes and findings",
		Long: "Print what scan and serve have recorded, oldest first. It does not contact Consul.\n" +
			"A deploy is one line, unless --verbose is given.",
		Example: `  auditor history web
  auditor history --node worker-3 --since 14:05 --until 14:30
  auditor history --since 2027-01-01 --until 2027-01-02 --format json`,
		Args: cobra.MaximumNArgs(1),
	}
	query := store.Query{Holds: true}
	cmd.Flags().Var((*moment)(&query.Since), "since", "start here: "+timeUsage)
	cmd.Flags().Var((*moment)(&query.Until), "until", "end there")
	cmd.Flags().StringArrayVar(&query.Nodes, "node", nil, "only what happened on the node of this `name`; repeatable")
	cmd.Flags().IntVar(&query.Limit, "limit", 1000, "print the newest `number` of changes; 0 is all")
	cmd.Flags().BoolVar(&query.NoHealth, "no-health", false, noHealthUsage)
	load := withSettings(cmd, nameFlag, stateFlag, stateAddressFlag, formatFlag(textOrJSON))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		query.Service = firstArgument(args)
		query.OwnFindings = s.Name != ""
		entries, err := readHistory(cmd.Context(), s.options(), query, s.format() != report.JSON && !s.verbose)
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

// historyEntry is a change, a series of replacements, the opening or closing of a finding, or the start or end of a silence.
type historyEntry struct {
	time time.Time
	history.Item
	finding *finding.Finding
	silence *finding.Silence
	// told is set, with the finding, where a receiver was sent that.
	told *finding.Told
}

// readHistory gives what is recorded, oldest first.
func readHistory(ctx context.Context, o setup.Options, q store.Query, foldDeploys bool) ([]historyEntry, error) {
	s, err := o.OpenHistory(ctx, q.Until)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	for _, node := range q.Nodes {
		if err := refuseUnknown(ctx, s, "node", node); err != nil {
			return nil, err
		}
	}
	changes, changesErr := s.History(ctx, q)
	lives, livesErr := s.Lives(ctx, q)

	var entries []historyEntry
	if foldDeploys {
		for _, item := range history.Fold(changes) {
			entries = append(entries, historyEntry{time: item.Changes()[0].Time, Item: item})
		}
	} else {
		for at := range changes {
			entries = append(entries, historyEntry{time: changes[at].Time, Item: history.Item{Change: &changes[at]}})
		}
	}
	addFinding := func(at time.Time, f *finding.Finding) {
		if !at.IsZero() && q.Spans(at) {
			entries = append(entries, historyEntry{time: at, finding: f})
		}
	}
	for _, life := range lives {
		addFinding(life.First.FirstSeen, &life.First)
		addFinding(life.Last.ClosedAt(), &life.Last)
		for _, told := range life.Told {
			if q.Spans(told.Time) {
				entries = append(entries, historyEntry{time: told.Time, finding: &life.Last, told: &told})
			}
		}
	}
	silences, silencesErr := silenceHistory(ctx, s, q)
	entries = append(entries, silences...)
	slices.SortStableFunc(entries, func(a, b historyEntry) int { return a.time.Compare(b.time) })
	return entries, cmp.Or(changesErr, livesErr, silencesErr)
}

// writeHistory also counts the changes to which the limit applies.
func writeHistory(w io.Writer, s *settings, entries []historyEntry) (changes int, err error) {
	out := bufio.NewWriter(w)
	format := s.format()
	options := s.reportOptions()
	for _, e := range entries {
		switch {
		case e.told != nil:
			err = report.WriteTold(out, format, e.finding, e.told, options)
		case e.finding != nil:
			err = report.WriteFindingEvent(out, format, *e.finding, options)
		case e.silence != nil:
			err = report.WriteSilenceEvent(out, format, e.silence, e.time, options)
		case e.Series != nil:
			err = report.WriteSeries(out, e.Series, options)
		default:
			err = report.WriteChange(out, format, *e.Change, options)
		}
		if err != nil {
			return changes, err
		}
		for _, c := range e.Changes() {
			if c.Type != catalog.Gap && c.Type != catalog.HealthChanged {
				changes++
			}
		}
	}
	return changes, out.Flush()
}

// moment is a flag for a point in time.
type moment time.Time

func (m *moment) Type() string { return "time" }

func (m *moment) String() string { return "" }

func (m *moment) Set(text string) error {
	at, err := timetext.ParseTime(text, time.Now())
	*m = moment(at)
	return err
}
