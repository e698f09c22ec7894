package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/daemon"
	"consul-auditor/internal/inventory"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/report"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/spec/native"
)

func newInit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Print a spec that describes the live catalog",
		Long: `Print a spec that describes the live catalog. It leaves out what changes at each
deploy, such as counts, versions and dynamic ports, and masks credentials.`,
		Example: `  auditor init > services.yaml
  auditor init --config-entries specs/mesh > specs/services.yaml`,
		Args: cobra.NoArgs,
	}
	entriesFolder := cmd.Flags().String("config-entries", "", "also write each config entry as a file in this `folder`")
	load := withSettings(cmd, consulFlags, stateFlag, logFlag)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := load()
		if err != nil {
			return err
		}
		return describeCatalog(cmd, s.options(), *entriesFolder)
	}
	return cmd
}

// describeCatalog writes a spec of the live catalog. If it saw only part of it, it writes that and fails.
func describeCatalog(cmd *cobra.Command, o setup.Options, entriesFolder string) error {
	ctx := cmd.Context()
	client, err := o.Consul()
	if err != nil {
		return err
	}
	snapshot, err := client.Snapshot(ctx, o.Scope())
	endProgress(o)
	missing := shortfall(snapshot.Coverage.Sites)
	sawNothing := len(snapshot.Services) == 0 && missing != nil
	if err != nil || sawNothing {
		return errors.Join(err, missing)
	}
	o.Stdin = func() ([]byte, error) { return nil, nil } // A config that is shared with scan must not make init wait for a spec.
	masker := o.MaskerWithoutEngine(ctx, client.Address())
	if err := native.Describe(cmd.OutOrStdout(), snapshot, masker); err != nil {
		return err
	}
	if entriesFolder != "" {
		missing = errors.Join(missing, exportEntries(cmd.ErrOrStderr(), entriesFolder, snapshot, masker))
	}
	if missing != nil {
		return fmt.Errorf("the spec is incomplete: %w", missing)
	}
	return nil
}

func exportEntries(log io.Writer, folder string, snapshot *catalog.Snapshot, masker *secret.Masker) error {
	done, err := consulfile.Export(folder, snapshot, masker)
	fmt.Fprintf(log, "Wrote %s to %s.\n", phrase.Count(done.Written, "config entry"), report.Printable(folder))
	if done.Owned > 0 {
		fmt.Fprintf(log, "Left out %s that Nomad or a Consul controller writes.\n", phrase.Count(done.Owned, "config entry"))
	}
	for _, site := range snapshot.Coverage.Sites {
		if site.EntriesWhy != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", site.Label(), site.EntriesWhy))
		}
	}
	return err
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
