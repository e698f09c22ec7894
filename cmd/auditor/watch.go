package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/report"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/wait"
)

const (
	textOrJSON    = "table or json"
	noHealthUsage = "leave out the changes of health"
)

// loadText is for the commands that have no HTML or Markdown. A config file's choice of those is for scan.
func loadText(cmd *cobra.Command, load func() (*settings, error)) (*settings, error) {
	s, err := load()
	if err != nil || s.format() == report.JSON || s.format() == report.Table {
		return s, err
	}
	if cmd.Flags().Changed("format") {
		return nil, errors.New("--format must be " + textOrJSON)
	}
	s.Format = string(report.Table)
	return s, nil
}

func firstArgument(args []string) string { return cmp.Or(args...) }

func newWatch() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "watch [SERVICE]",
		Short:   "Print changes to the catalog as they happen",
		Long:    "Print changes to the catalog, or to one service, until Ctrl-C. It records nothing.",
		Example: "  auditor watch\n  auditor watch web --format json",
		Args:    cobra.MaximumNArgs(1),
	}
	noHealth := cmd.Flags().Bool("no-health", false, noHealthUsage)
	load := withSettings(cmd, consulFlags, specFlags, stateFlag, logFlag, formatFlag(textOrJSON))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		format, options := s.format(), s.reportOptions()
		return watch(cmd.Context(), s.options(), firstArgument(args), func(c catalog.Change) error {
			if *noHealth && c.Type == catalog.HealthChanged {
				return nil
			}
			return report.WriteChange(cmd.OutOrStdout(), format, c, options)
		})
	}
	return cmd
}

// watch shows the changes to one service, or to all if the name is empty, until ctx ends.
func watch(ctx context.Context, o setup.Options, service string, show func(catalog.Change) error) error {
	client, err := o.Consul()
	if err != nil {
		return err
	}
	masker := o.MaskerWithoutEngine(ctx, client.Address())
	view := client.NewView(o.Scope())
	if err := view.Refresh(ctx); err != nil {
		return err
	}
	endProgress(o)
	first := view.Snapshot()
	if missing := shortfall(first.Coverage.Sites); missing != nil && len(first.Services) == 0 {
		return missing
	}
	o.Log.Info("watching", "consul", client.Address(), "services", len(first.Services))

	waiting := newBacklog(maxBacklog)
	defer wait.Background(ctx, view.Follow)()
	defer wait.Background(ctx, func(ctx context.Context) { collect(ctx, view, service, waiting, o.Log) })()
	for c := range waiting.changes {
		c = masker.Changes([]catalog.Change{c})[0]
		c.Time = c.Time.UTC()
		c.Since = c.Since.UTC()
		if err := show(c); err != nil {
			return err
		}
	}
	return nil
}

// collect moves the view's changes to the backlog, and closes that when ctx ends.
func collect(ctx context.Context, view *scan.View, service string, waiting *backlog, log *slog.Logger) {
	defer close(waiting.changes)
	unwanted := func(c catalog.Change) bool {
		return service != "" && c.Type != catalog.Gap && !strings.EqualFold(c.Service, service)
	}
	for wasMissing := false; ctx.Err() == nil; {
		select {
		case <-view.Changed():
		case <-time.After(time.Second): // A gap may be due, now that the reader has caught up.
		case <-ctx.Done():
		}
		changes, sites := view.Changes()
		history.MarkMechanisms(changes)
		missing := shortfall(sites)
		if missing != nil && !wasMissing {
			log.Warn("not everything can be seen", "why", missing)
		}
		wasMissing = missing != nil
		waiting.add(ctx, slices.DeleteFunc(changes, unwanted))
	}
}

// shortfall says why what was read is not the whole catalog.
func shortfall(sites []catalog.Site) error {
	var errs []error
	for _, site := range sites {
		if site.Visibility >= catalog.Filtered {
			errs = append(errs, fmt.Errorf("%s: %s", site.Datacenter, site.Why))
		}
	}
	return errors.Join(errs...)
}
