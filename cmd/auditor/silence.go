package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/store"
)

const (
	longestSilence = 365 * 24 * time.Hour
	// maxReason is in bytes. Each finding that a silence covers carries its reason.
	maxReason = 500
)

func newSilence() *cobra.Command {
	return newGroup("silence", "Set findings aside for a while", newSilenceAdd(), newSilenceList(), newSilenceEnd())
}

func silenceFormatFlag(f *pflag.FlagSet, s *settings) {
	f.StringVar(&s.Format, "format", s.Format, "`format` of standard output: "+textOrJSON)
}

// silenceAction does a command's work, and gives the silences to print.
type silenceAction func(ctx context.Context, state *store.Store, args []string) ([]finding.Silence, error)

func withSilences(cmd *cobra.Command, writes bool, act silenceAction) *cobra.Command {
	load := withSettings(cmd, stateFlag, stateAddressFlag, silenceFormatFlag)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		state, err := s.options().OpenSilences(cmd.Context(), writes)
		if err != nil {
			return err
		}
		defer state.Close()
		silences, err := act(cmd.Context(), state, args)
		if err != nil {
			return err
		}
		return report.WriteSilences(cmd.OutOrStdout(), s.format(), silences, time.Now())
	}
	return cmd
}

// silenceRequest is what the flags of "silence add" say. No variable sets them: AUDITOR_DATACENTER is the scope of an audit.
type silenceRequest struct {
	config.Selectors
	owner, reason string
	length        time.Duration
}

func newSilenceAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add [FINDING_ID]",
		Short: "Silence a finding, or all that some flags select",
		Long: `Silence a finding, or all that some flags select. In those, * stands for any text.

A silenced finding stays in the report, but is not announced and does not change the
exit code. Every audit that uses the state file obeys, a running serve within 5 seconds.`,
		Example: `  auditor silence add 3f9a1c0b7d2e --for 2h --reason 'the fix is in review'
  auditor silence add --service 'pay-*' --rule flapping --for 1d --reason 'load test'`,
		Args: cobra.MaximumNArgs(1),
	}
	var r silenceRequest
	cmd.Flags().Var((*duration)(&r.length), "for", "how long the silence lasts, such as 2h or 7d")
	cmd.Flags().StringVar(&r.reason, "reason", "", "`text` that reports show with the finding")
	for name, glob := range map[string]*string{
		"owner": &r.owner, "rule": &r.Rule, "service": &r.Service, "node": &r.Node, "field": &r.Field, "kind": &r.Kind,
		"datacenter": &r.Datacenter, "partition": &r.Partition, "namespace": &r.Namespace,
	} {
		cmd.Flags().StringVar(glob, name, "", "select findings whose "+name+" matches this `glob`")
	}
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return r.check(firstArgument(args)) }
	return withSilences(cmd, true, r.add)
}

func (r *silenceRequest) check(id string) error {
	hasSelectors := r.Selector(r.owner) != finding.Selector{}
	switch {
	case strings.TrimSpace(r.reason) == "":
		return errors.New("a silence needs a --reason")
	case len(r.reason) > maxReason:
		return fmt.Errorf("--reason takes at most %d bytes", maxReason)
	case r.length <= 0:
		return errors.New("a silence needs an end: give --for, such as --for 2h")
	case r.length > longestSilence:
		return errors.New("a silence lasts at most 365 days: put a waiver in the config instead")
	case hasSelectors == (id != ""):
		return errors.New("give either a finding's ID, or flags such as --service to select findings by")
	}
	return r.Check()
}

func (r *silenceRequest) add(ctx context.Context, state *store.Store, args []string) ([]finding.Silence, error) {
	now := time.Now().UTC()
	silence := finding.Silence{
		Selector: r.Selector(r.owner), Reason: secrets.Masker().Text(strings.TrimSpace(r.reason)), Since: now, Until: now.Add(r.length),
	}
	if id := firstArgument(args); id != "" {
		f, err := state.FindingToSilence(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case f == nil:
			return nil, fmt.Errorf("%s has no finding with the ID %q: auditor scan --verbose shows the IDs", state.Path(), id)
		case f.IsAlarm():
			return nil, errors.New("an alert about the auditor itself cannot be silenced")
		}
		// The ID alone selects. The rest tells a reader what it stands for.
		silence.Selector = finding.Selector{ID: f.ID, Rule: f.Rule, Kind: f.Kind, Service: f.Service, Node: f.Node}
	}
	err := state.AddSilence(ctx, &silence)
	return []finding.Silence{silence}, err
}

func newSilenceList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Print the silences that hold", Example: "  auditor silence list --all", Args: cobra.NoArgs}
	all := cmd.Flags().Bool("all", false, "also print those that have ended")
	return withSilences(cmd, false, func(ctx context.Context, state *store.Store, _ []string) ([]finding.Silence, error) {
		if *all {
			return state.Silences(ctx, time.Time{})
		}
		return state.Silences(ctx, time.Now())
	})
}

func newSilenceEnd() *cobra.Command {
	cmd := &cobra.Command{
		Use: "end ID", Short: "End a silence now, by its ID or by that of its finding", Example: "  auditor silence end 7be04c19",
		Args: cobra.ExactArgs(1),
	}
	return withSilences(cmd, true, func(ctx context.Context, state *store.Store, args []string) ([]finding.Silence, error) {
		ended, err := state.EndSilences(ctx, args[0], time.Now())
		if err == nil && len(ended) == 0 {
			return nil, fmt.Errorf("no silence with the ID %q holds: auditor silence list shows those that do", args[0])
		}
		return ended, err
	})
}

// silenceHistory gives the starts and ends in the query's range. For a service or node, those are of the silences that name it.
func silenceHistory(ctx context.Context, state *store.Store, q store.Query) ([]historyEntry, error) {
	silences, err := state.Silences(ctx, time.Time{})
	names := func(glob, name string) bool {
		selector := finding.Selector{Service: strings.ToLower(glob)}
		if name == "" {
			return true
		}
		return glob != "" && selector.Matcher()(&finding.Finding{Service: strings.ToLower(name)})
	}
	var entries []historyEntry
	for _, silence := range silences {
		if !names(silence.Selector.Service, q.Service) || !names(silence.Selector.Node, q.Node) {
			continue
		}
		for _, at := range []time.Time{silence.Since, silence.Until} {
			if q.Spans(at) && !at.After(time.Now()) {
				entries = append(entries, historyEntry{time: at, silence: &silence})
			}
		}
	}
	return entries, err
}
