package main

import (
	"errors"

	"github.com/spf13/cobra"

	"consul-auditor/internal/pipeline"
	"consul-auditor/internal/report"
	"consul-auditor/internal/spec"
)

func newInit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Print a spec that describes the live catalog",
		Long: `Print a spec that describes the live catalog. It leaves out what changes at each
deploy, such as counts, versions and dynamic ports, and masks credentials.`,
		Example: "  auditor init > services.yaml\n  auditor scan --spec services.yaml",
		Args:    cobra.NoArgs,
	}
	load := withSettings(cmd, consulFlags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := load()
		if err != nil {
			return err
		}
		return pipeline.Init(cmd.Context(), s.options(), cmd.OutOrStdout())
	}
	return cmd
}

func newValidate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "validate",
		Short:   "Load the config and specs, and print what was understood",
		Long:    "Load the config and specs, and print what was understood. It does not contact Consul.",
		Example: "  auditor validate --spec .\n  auditor validate --config auditor.yaml --format json",
		Args:    cobra.NoArgs,
	}
	load := withSettings(cmd, specFlags, formatFlag(textOrJSON))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := loadText(cmd, load)
		if fault, located := errors.AsType[*spec.Error](err); located && cmd.Flag("format").Value.String() == string(report.JSON) {
			return errors.Join(pipeline.WriteInventory(cmd.OutOrStdout(), report.JSON, &spec.Set{Errors: []*spec.Error{fault}}, false), err)
		}
		if err != nil {
			return err
		}
		if s.Path == "" && len(s.Specs) == 0 {
			return errors.New("there is nothing to validate: give --spec or --config")
		}
		set := s.options().Validate()
		errs := []error{pipeline.WriteInventory(cmd.OutOrStdout(), s.format(), set, s.verbose)}
		for _, fault := range set.Errors {
			errs = append(errs, fault)
		}
		return errors.Join(errs...)
	}
	return cmd
}
