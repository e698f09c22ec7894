package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/report"
	"consul-auditor/internal/store"
	"consul-auditor/internal/timeline"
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
  auditor history --owner payments --since 2h
  auditor history --finding 3f9a1c0b7d2e --format markdown
  auditor history --since 2027-01-01 --until 2027-01-02 --format json`,
		Args: cobra.MaximumNArgs(1),
	}
	var r historyRequest
	query := &r.query
	cmd.Flags().Var((*moment)(&query.Since), "since", "start here: "+timeUsage)
	cmd.Flags().Var((*endMoment)(&query.Until), "until", "end there")
	cmd.Flags().StringArrayVar(&query.Nodes, "node", nil, "only what happened on the node of this `name`; repeatable")
	cmd.Flags().IntVar(&query.Limit, "limit", 1000, "print the newest `number` of changes; 0 is all")
	cmd.Flags().BoolVar(&query.NoHealth, "no-health", false, noHealthUsage)
	cmd.Flags().StringVar(&r.owner, "owner", "", "only what belongs to the team of this `name`")
	cmd.Flags().StringVar(&r.finding, "finding", "", "tell the story of the finding with this `ID`")
	for _, other := range []string{"owner", "node", "since", "limit", "no-health"} {
		cmd.MarkFlagsMutuallyExclusive("finding", other)
	}
	load := withSettings(cmd, nameFlag, stateFlag, stateAddressFlag, formatFlag(historyFormats))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadHistorySettings(cmd, load)
		if err != nil {
			return err
		}
		query.Service = firstArgument(args)
		query.OwnFindings = s.Name != ""
		query.Unfolded = s.format() == report.JSON || s.verbose
		state, err := s.options().OpenHistory(cmd.Context(), query.Until)
		if err != nil {
			return err
		}
		defer state.Close()
		if r.finding != "" {
			return r.printStory(cmd, s, state)
		}
		return r.printTimeline(cmd, s, state)
	}
	return cmd
}

const historyFormats = "table, json or markdown"

// loadHistorySettings takes Markdown only from the flag, since the config's format is that of reports.
func loadHistorySettings(cmd *cobra.Command, load func() (*settings, error)) (*settings, error) {
	s, err := load()
	if err != nil || !cmd.Flags().Changed("format") {
		return loadText(cmd, func() (*settings, error) { return s, err })
	}
	if !slices.Contains([]report.Format{report.Table, report.JSON, report.Markdown}, s.format()) {
		return nil, errors.New("--format must be " + historyFormats)
	}
	return s, nil
}

// historyRequest is what the flags of "history" say.
type historyRequest struct {
	query          store.Query
	owner, finding string
}

func (r *historyRequest) printTimeline(cmd *cobra.Command, s *settings, state *store.Store) error {
	lines, err := r.readTimeline(cmd.Context(), s, state)
	if err != nil {
		return err
	}
	if err := printLines(cmd, s, lines); err != nil {
		return err
	}
	limited := slices.DeleteFunc(timeline.ChangesOf(lines), func(c *catalog.Change) bool {
		return c.Type == catalog.Gap || c.Type == catalog.HealthChanged
	})
	switch {
	case !slices.ContainsFunc(lines, func(line timeline.Line) bool { return !line.IsGap() }):
		cmd.PrintErrln("Nothing that matches is recorded.")
	case r.query.Limit > 0 && len(limited) >= r.query.Limit:
		cmd.PrintErrf("These are the newest %d changes. Use --since, or --limit 0 for all.\n", len(limited))
	}
	return nil
}

func (r *historyRequest) readTimeline(ctx context.Context, s *settings, state *store.Store) ([]timeline.Line, error) {
	q := r.query
	for _, node := range q.Nodes {
		if err := refuseUnknown(ctx, s, state, "node", node); err != nil {
			return nil, err
		}
	}
	if r.owner != "" {
		team, err := s.options().Team(ctx, state, r.owner)
		if err := cmp.Or(err, refuseUnknown(ctx, s, state, "owner", r.owner)); err != nil {
			return nil, err
		}
		q.Team = team
	}
	record, err := state.Timeline(ctx, q)
	if err != nil {
		return nil, err
	}
	lines := record.Lines()
	return lines, state.AddHolds(ctx, timeline.ChangesOf(lines))
}

// printStory tells the finding's last life that began by --until.
func (r *historyRequest) printStory(cmd *cobra.Command, s *settings, state *store.Store) error {
	ctx := cmd.Context()
	q := r.query
	q.Findings = []string{strings.TrimPrefix(r.finding, "#")}
	q.Explained = true
	lives, livesErr := state.Lives(ctx, q)
	silences, silencesErr := state.Silences(ctx, time.Time{})
	if err := cmp.Or(livesErr, silencesErr); err != nil {
		return err
	}
	if len(lives) == 0 {
		return fmt.Errorf("%s has no finding with the ID %q: auditor scan --verbose shows the IDs", state.Path(), r.finding)
	}
	story := timeline.NewStory(lives[len(lives)-1], silences, time.Now())
	if err := story.AddChanges(ctx, state, func(*catalog.Change) bool { return true }); err != nil {
		return err
	}
	switch s.format() {
	case report.Markdown:
		return report.WriteStory(cmd.OutOrStdout(), story)
	case report.JSON:
		return printLines(cmd, s, timeline.Unfolded(story.Lines))
	default:
		return printLines(cmd, s, story.Lines)
	}
}

func printLines(cmd *cobra.Command, s *settings, lines []timeline.Line) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	return errors.Join(report.WriteLines(out, s.format(), lines, s.reportOptions()), out.Flush())
}

// endMoment is a flag for the end of a stretch, which takes in the whole of a second that it names.
type endMoment time.Time

func (m *endMoment) Type() string { return "time" }

func (m *endMoment) String() string { return "" }

func (m *endMoment) Set(text string) error {
	at, err := timetext.ParseEnd(text, time.Now())
	*m = endMoment(at)
	return err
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
