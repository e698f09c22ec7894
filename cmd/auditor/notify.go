package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"consul-auditor/internal/notify"
	"consul-auditor/internal/report"
)

func newNotify() *cobra.Command {
	test := &cobra.Command{
		Use:   "test",
		Short: "Send a sample alert to each route and to Alertmanager",
		Long: `Send a sample alert to the default Slack destination, to that of each route, and
to each Alertmanager. There it is named auditor-test, and ends after five minutes.`,
		Example: `  AUDITOR_SLACK_WEBHOOK_URL_FILE=webhook auditor notify test
  auditor notify test --config auditor.yaml --dry-run`,
		Args: cobra.NoArgs,
	}
	load := withSettings(test, dryRunFlag)
	test.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := load()
		if err != nil {
			return err
		}
		s.Format = "table"
		notifications, err := s.options().Notifications()
		if err != nil {
			return err
		}
		if len(notifications.Integrations) == 0 {
			return errors.New("no Slack destination: set AUDITOR_SLACK_WEBHOOK_URL, or AUDITOR_SLACK_TOKEN and AUDITOR_SLACK_CHANNEL, " +
				"or give a config with routes or an Alertmanager")
		}
		reached, err := notify.NewDispatcher(notifications, nil, time.Now).Test(cmd.Context())
		if s.dryRun {
			return err
		}
		for _, name := range reached {
			fmt.Fprintln(cmd.OutOrStdout(), report.Printable(name)+": delivered")
		}
		return err
	}
	return newGroup("notify", "Try the settings of Slack and Alertmanager", test)
}

// newGroup makes a command that only holds others.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}
