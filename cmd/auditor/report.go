package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"consul-auditor/internal/report"
)

// newReport lets a report be fetched from a volume by an image that holds no other program.
func newReport() *cobra.Command {
	return &cobra.Command{
		Use:     "report FILE",
		Short:   "Print a report that --output wrote",
		Long:    "Print a report that --output wrote. The container image has no shell or cat.",
		Example: "  auditor report /var/lib/auditor/report.html > report.html",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := report.FormatOf(args[0]); err != nil {
				return err
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			_, err = io.Copy(cmd.OutOrStdout(), file)
			return err
		},
	}
}
