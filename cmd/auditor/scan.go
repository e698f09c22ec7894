package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/baseline"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
)

// maxFailuresTold are repeated on standard error. The report has them all.
const maxFailuresTold = 10

func newScan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Audit the catalog once",
		Long: `Audit the catalog once: drift from the specs, churn since earlier scans or during
--watch, and the faults that need no spec.

Slack is told when AUDITOR_SLACK_WEBHOOK_URL is set, or AUDITOR_SLACK_TOKEN
with AUDITOR_SLACK_CHANNEL, and Alertmanager when AUDITOR_ALERTMANAGER_URLS is.`,
		Example: `  auditor scan --spec services.yaml
  auditor scan --spec . --watch 2m --output report.html
  auditor scan --nomad --format json
  auditor scan --from snapshot.json --spec .
  terraform show -json | auditor scan --spec -`,
		Args: cobra.NoArgs,
	}
	load := withSettings(cmd, auditFlags, formatFlag("table, json, html, markdown or sarif"), func(f *pflag.FlagSet, s *settings) {
		f.Var((*duration)(&s.Watch), "watch", "follow the catalog this long first, to measure churn")
		f.Var((*duration)(&s.State.LockTimeout), "lock-timeout", "wait this long for another run of the same audit to end")
		f.StringVar(&s.FailOn, "fail-on", s.FailOn, "exit with 1 from this `severity`: error, warning, info or never")
		f.StringArrayVar(&s.owners, "owner", nil, "report, and exit by, only the findings of the team with this `name`; repeatable")
		f.StringArrayVar(&s.services, "service", nil, "report, and exit by, only the findings of services that match this `glob`; repeatable")
		f.StringVar(&s.baseline, "baseline", "", "do not fail on findings that the JSON report in this `file` holds, unless they are worse")
		f.BoolVarP(&s.Quiet, "quiet", "q", s.Quiet, "print nothing unless a finding opened or resolved, or the audit failed")
	})
	var source scanSource
	source.declare(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		tuneCollectorForScan()
		s, err := load()
		if err != nil {
			return err
		}
		var earlier *baseline.Baseline
		if s.baseline != "" {
			earlier, err = baseline.Read(s.baseline)
			if err != nil {
				return err
			}
		}
		s.Audit.BeforeMerge = earlier != nil
		// Both reports are then of one snapshot, so the specs alone make the difference.
		isPlan := earlier != nil && source.path != ""
		if isPlan {
			s.Audit.DeclaredBefore = earlier.Declared
		}
		options := s.options()
		audit, err := source.engine(cmd, s, options)
		if err != nil {
			return err
		}
		defer audit.Close()
		only := finding.Combine(map[string][]string{"owner": s.owners, "service": s.services})
		publish := func(r *finding.Result) (err error) {
			source.describe(s, r)
			if earlier != nil {
				earlier.Mark(r, len(only) == 0)
			}
			if isPlan {
				earlier.MarkPlan(r, rules.All)
			}
			if !s.Quiet || audit.HasNews(r, s.NewsFrom()) {
				err = report.Write(cmd.OutOrStdout(), s.format(), r, s.reportOptions())
			}
			return errors.Join(err, options.WriteOutputs(r))
		}
		result, err := audit.Scan(cmd.Context(), engine.Scan{
			Watch: s.Watch, LockTimeout: s.State.LockTimeout, Only: only, Progress: options.Progress, Publish: publish,
		})
		failsAt, fails := s.FailsAt()
		failsTheRun := func(f finding.Finding) bool { return f.Severity >= failsAt && !f.Baseline.Excuses() }
		switch {
		case result != nil && result.Failed():
			return errors.Join(failures(result), err)
		case err != nil:
			return err
		case fails && slices.ContainsFunc(result.Findings, failsTheRun):
			return exitCode(exitFindings)
		}
		return nil
	}
	return cmd
}

func failures(r *finding.Result) error {
	var errs []error
	for _, u := range r.Unchecked {
		if u.Failure && len(errs) < maxFailuresTold {
			errs = append(errs, fmt.Errorf("not checked: %s: %s", report.Printable(u.What), report.Printable(u.Why)))
		}
	}
	return errors.Join(errs...)
}
