package main

import (
	"github.com/spf13/cobra"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/config"
	"consul-auditor/internal/report"
	"consul-auditor/internal/rulebook"
)

func newRules() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rules [ID]",
		Short:   "List the rules, or explain one",
		Example: "  auditor rules\n  auditor rules tag-order",
		Args:    cobra.MaximumNArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) (ids []string, _ cobra.ShellCompDirective) {
			for _, rule := range rules.All {
				ids = append(ids, cobra.CompletionWithDesc(rule.ID, rule.Summary))
			}
			return ids, cobra.ShellCompDirectiveNoFileComp
		},
	}
	name := cmd.Flags().String("format", "table", "`format` of standard output: table, json or markdown")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		format, err := report.ParseFormat(*name)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			return rulebook.List(cmd.OutOrStdout(), format, rules.All)
		}
		rule, err := config.FindRule(args[0])
		if err != nil {
			return err
		}
		return rulebook.Explain(cmd.OutOrStdout(), format, rule)
	}
	return cmd
}
