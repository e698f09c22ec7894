// Command auditor is a read-only auditor for the Consul catalog.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	_ "time/tzdata" // A schedule may name a zone, and the image has no zone files.

	"github.com/spf13/cobra"

	"consul-auditor/internal/report"
)

const (
	exitFindings   = 1
	exitIncomplete = 2
)

// version is stamped by the Makefile.
var version = ""

// exitCode ends a command that has already said everything.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	err := newRoot().ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		for line := range strings.SplitSeq(strings.TrimSpace(secrets.Masker().Text(err.Error())), "\n") {
			fmt.Fprintln(os.Stderr, "auditor:", report.Printable(strings.TrimSpace(line)))
		}
		os.Exit(exitIncomplete)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "auditor",
		Short: "Find drift and registration churn in the Consul catalog",
		Long: `auditor reads the Consul catalog, compares it with the files that you already
keep, and follows it for registration churn. It never writes to Consul or Nomad.

Exit codes: 0 nothing to report, 1 findings, 2 the audit was not completed.
Each flag can also be set as a variable: --fail-on is AUDITOR_FAIL_ON.`,
		Example: `  auditor scan                         # faults that need no spec
  auditor init > services.yaml         # describe what is there today
  auditor scan --spec . --watch 2m     # drift from your files, and churn`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(newScan(), newServe(), newWatch(), newHistory(), newShow(), newDiff())
	root.AddCommand(newInit(), newValidate(), newRules(), newNotify(), newSilence(), newReport(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "auditor", root.Version) },
	})
	refuseRepeats(root)
	return root
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "dev"
}
