package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"consul-auditor/internal/daemon"
	"consul-auditor/internal/inventory"
	"consul-auditor/internal/report"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/native"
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
	load := withSettings(cmd, consulFlags, stateFlag, logFlag)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := load()
		if err != nil {
			return err
		}
		return describeCatalog(cmd.Context(), s.options(), cmd.OutOrStdout())
	}
	return cmd
}

// describeCatalog writes a spec of the live catalog. If it saw only part of it, it writes that and fails.
func describeCatalog(ctx context.Context, o setup.Options, w io.Writer) error {
	client, err := o.Consul()
	if err != nil {
		return err
	}
	snapshot, err := client.Snapshot(ctx, o.Scope())
	endProgress(o)
	missing := shortfall(snapshot.Coverage.Sites)
	if err != nil || len(snapshot.Services) == 0 && missing != nil {
		return errors.Join(err, missing)
	}
	o.Stdin = func() ([]byte, error) { return nil, nil } // A config that is shared with scan must not make init wait for a spec.
	if err := native.Describe(w, snapshot, o.MaskerWithoutEngine(ctx, client.Address())); err != nil {
		return err
	}
	if missing != nil {
		return fmt.Errorf("the spec is incomplete: %w", missing)
	}
	return nil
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
			return errors.Join(inventory.Write(cmd.OutOrStdout(), report.JSON, &spec.Set{Errors: []*spec.Error{fault}}, false), err)
		}
		if err != nil {
			return err
		}
		if s.Path == "" && len(s.Specs) == 0 {
			return errors.New("there is nothing to validate: give --spec or --config")
		}
		set := s.options().SpecFiles().Load()
		if _, err := daemon.ParseSchedule(s.Serve.Schedule); err != nil {
			set.Errors = append(set.Errors, &spec.Error{File: s.Path, Message: err.Error()})
		}
		routing, routingErr := s.options().Routing()
		errs := []error{routingErr, inventory.Write(cmd.OutOrStdout(), s.format(), set, s.verbose, routing...)}
		for _, fault := range set.Errors {
			errs = append(errs, fault)
		}
		return errors.Join(errs...)
	}
	return cmd
}
