package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/config"
	"consul-auditor/internal/daemon"
)

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Follow the catalog without end, alert, and serve reports",
		Long: `Follow the catalog without end, tell Slack of what lasts, and serve the live
report, a page for each service and finding, past reports and metrics. It reads
a spec file again when that changes.
On --schedule, and once at start, it audits in full and writes each --output.

SIGHUP reloads the config and the specs. An address beyond loopback needs
AUDITOR_HTTP_TOKEN.`,
		Example: `  auditor serve --spec .
  auditor serve --config auditor.yaml --schedule 'CRON_TZ=Europe/Berlin 0 7 * * *'
  AUDITOR_HTTP_TOKEN_FILE=token auditor serve --nomad --listen :8080`,
		Args: cobra.NoArgs,
	}
	load := withSettings(cmd, auditFlags, func(f *pflag.FlagSet, s *settings) {
		f.StringVar(&s.Serve.Listen, "listen", s.Serve.Listen, "`address` to serve on")
		f.StringVar(&s.Serve.Schedule, "schedule", s.Serve.Schedule, "cron `expression` for full audits, in UTC unless it names a zone")
		f.BoolVar(&s.Serve.ProxyAuthenticates, "proxy-authenticates", s.Serve.ProxyAuthenticates, "a proxy in front decides who may read, so no token is needed")
		f.StringVar(&s.logFormat, "log-format", "text", "`format` of the log: text or json")
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		s, err := load()
		if err != nil {
			return err
		}
		if s.logFormat != "text" && s.logFormat != "json" {
			return errors.New("--log-format must be text or json")
		}
		s.Quiet = false // A config that is shared with cron's scans must not silence the log.
		tuneCollectorForServe()
		options := s.options()
		options.Progress = nil
		return daemon.Run(cmd.Context(), options, daemon.Reloads{Signals: hangups, Config: func() (config.Config, error) {
			reloaded, err := load()
			if err != nil {
				return config.Config{}, err
			}
			return reloaded.Config, nil
		}})
	}
	return cmd
}
