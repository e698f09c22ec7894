package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/store"
)

const byUsage = "your `name`, for the record"

func newSilence() *cobra.Command {
	return newGroup("silence", "Set findings aside for a while", newSilenceAdd(), newSilenceList(), newSilenceEnd())
}

func silenceFormatFlag(f *pflag.FlagSet, s *settings) {
	f.StringVar(&s.Format, "format", s.Format, "`format` of standard output: "+textOrJSON)
}

// silenceAction does a command's work, and gives the silences to print.
type silenceAction func(ctx context.Context, s *settings, state *store.Store, args []string) ([]finding.Silence, error)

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
		silences, err := act(cmd.Context(), s, state, args)
		if err != nil {
			return err
		}
		return report.WriteSilences(cmd.OutOrStdout(), s.format(), silences, time.Now(), s.reportOptions())
	}
	return cmd
}

// silenceRequest is what the flags of "silence add" say. No variable sets them: AUDITOR_DATACENTER is the scope of an audit.
type silenceRequest struct {
	// globs are by the name of their flag.
	globs  map[string]*[]string
	note   finding.Note
	length time.Duration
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
	r := silenceRequest{globs: map[string]*[]string{}}
	cmd.Flags().Var((*duration)(&r.length), "for", "how long the silence lasts, such as 2h or 7d")
	cmd.Flags().StringVar(&r.note.Reason, "reason", "", "`text` that reports show with the finding")
	cmd.Flags().StringVar(&r.note.By, "by", "", byUsage)
	for _, name := range []string{"owner", "rule", "service", "node", "field", "kind", "datacenter", "partition", "namespace"} {
		r.globs[name] = cmd.Flags().StringArray(name, nil, "select findings whose "+name+" matches this `glob`; repeatable")
	}
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return r.check(firstArgument(args)) }
	return withSilences(cmd, true, r.add)
}

func (r *silenceRequest) check(id string) error {
	hasSelectors := len(r.selectors()) > 0
	if err := r.note.CheckSilence("--", r.length); err != nil {
		return err
	}
	if hasSelectors == (id != "") {
		return errors.New("give either a finding's ID, or flags such as --service to select findings by")
	}
	for _, s := range r.selectors() {
		named := config.Selectors{Rule: strings.ToLower(s.Rule), Kind: strings.ToLower(s.Kind)}
		if err := named.Check(); err != nil {
			return err
		}
	}
	return nil
}

func (r *silenceRequest) selectors() finding.Selectors {
	globs := map[string][]string{}
	for name, given := range r.globs {
		globs[name] = *given
	}
	return finding.Combine(globs)
}

// refuseUnknown keeps a misspelt name from passing for one of which there is nothing to say.
func refuseUnknown(ctx context.Context, s *settings, state *store.Store, flag, glob string) error {
	isConfigured := func(o config.Owner) bool { return flag == "owner" && finding.GlobTest(glob)(o.Owner) }
	if slices.ContainsFunc(s.Owners, isConfigured) {
		return nil
	}
	knows, err := state.Knows(ctx, flag, glob)
	if err == nil && !knows {
		return fmt.Errorf("--%s %q matches nothing that %s has recorded", flag, glob, state.Path())
	}
	return err
}

// add makes one silence for a finding's ID, or one for each combination of the flags' values.
func (r *silenceRequest) add(ctx context.Context, s *settings, state *store.Store, args []string) (added []finding.Silence, err error) {
	selectors := r.selectors()
	if id := firstArgument(args); id != "" {
		selector, err := state.SelectorOf(ctx, id)
		if err != nil {
			return nil, err
		}
		selectors = finding.Selectors{selector}
	}
	for flag, globs := range r.globs {
		for _, glob := range *globs {
			if err := refuseUnknown(ctx, s, state, flag, glob); err != nil {
				return nil, err
			}
		}
	}
	now := time.Now().UTC()
	for _, selector := range selectors {
		silence := finding.NewSilence(selector, r.note.Masked(secrets.Masker().Text), now, r.length)
		if err := state.AddSilence(ctx, &silence); err != nil {
			return nil, err
		}
		added = append(added, silence)
	}
	return added, nil
}

func newSilenceList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Print the silences that hold", Example: "  auditor silence list --all", Args: cobra.NoArgs}
	all := cmd.Flags().Bool("all", false, "also print those that have ended")
	return withSilences(cmd, false, func(ctx context.Context, _ *settings, state *store.Store, _ []string) ([]finding.Silence, error) {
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
	var note finding.Note
	cmd.Flags().StringVar(&note.Reason, "reason", "", "`text` that says why it ends")
	cmd.Flags().StringVar(&note.By, "by", "", byUsage)
	cmd.PreRunE = func(*cobra.Command, []string) error { return note.Check("--") }
	return withSilences(cmd, true, func(ctx context.Context, _ *settings, state *store.Store, args []string) ([]finding.Silence, error) {
		ended, err := state.EndSilences(ctx, args[0], time.Now(), note.Masked(secrets.Masker().Text))
		if err == nil && len(ended) == 0 {
			return nil, fmt.Errorf("no silence with the ID %q holds: auditor silence list shows those that do", args[0])
		}
		return ended, err
	})
}
