package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"consul-auditor/internal/report"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/timetext"
)

func newShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show [SERVICE]",
		Short: "Print the catalog, live or as it was",
		Long: `Print the instances, nodes and config entries, with credentials masked. With --at they come
from what scan and serve have recorded, and Consul is not contacted.

The JSON is a snapshot, which diff and scan --from read.`,
		Example: `  auditor show web
  auditor show web --at 14:05
  auditor show --format json > snapshot.json`,
		Args: cobra.MaximumNArgs(1),
	}
	at := cmd.Flags().String("at", "now", "the `time` to show: "+timeUsage)
	load := withSettings(cmd, consulFlags, specFlags, nameFlag, stateFlag, logFlag, formatFlag(textOrJSON))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := loadText(cmd, load)
		if err != nil {
			return err
		}
		if _, err := timetext.ParseTime(*at, time.Now()); err != nil {
			return fmt.Errorf("--at: %w", err)
		}
		reader, err := newCatalogReader(cmd.Context(), s.options(), firstArgument(args))
		if err != nil {
			return err
		}
		c, err := reader.read(cmd.Context(), *at)
		if err != nil {
			return err
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		if err := errors.Join(report.WriteCatalog(out, s.format(), c, s.reportOptions()), out.Flush()); err != nil {
			return err
		}
		if !c.Recorded && len(c.Doubts) > 0 {
			return fmt.Errorf("this is not the whole catalog. %s", c.Doubts[0])
		}
		return nil
	}
	return cmd
}

// catalogReader reads the catalogs that arguments name.
type catalogReader struct {
	options setup.Options
	masker  *secret.Masker
	service string
	// now is the same for both sides of a diff.
	now time.Time
}

func newCatalogReader(ctx context.Context, o setup.Options, service string) (*catalogReader, error) {
	client, err := o.Consul()
	if err != nil {
		return nil, err
	}
	return &catalogReader{options: o, masker: o.MaskerWithoutEngine(ctx, client.Address()), service: service, now: time.Now()}, nil
}

func isLive(source string) bool { return source == "now" || strings.HasPrefix(source, "dc:") }

// read takes "now", dc:NAME, a time or the path of a snapshot.
func (r *catalogReader) read(ctx context.Context, source string) (*snapshot.Catalog, error) {
	c, err := r.readWhole(ctx, source)
	if err != nil {
		return nil, err
	}
	if c.Service != "" && r.service != "" && !strings.EqualFold(c.Service, r.service) {
		return nil, fmt.Errorf("snapshot %s holds only the service %s", source, c.Service)
	}
	c.KeepService(r.service)
	return c, nil
}

func (r *catalogReader) readWhole(ctx context.Context, source string) (*snapshot.Catalog, error) {
	o := r.options
	datacenter, isDatacenter := strings.CutPrefix(source, "dc:")
	if isDatacenter && datacenter == "" {
		return nil, errors.New("dc: must be followed by the name of a datacenter")
	}
	if isDatacenter {
		o.Config.Datacenters = []string{datacenter}
	}
	if isLive(source) {
		defer endProgress(o)
		return o.LiveCatalog(ctx, r.masker)
	}
	at, notATime := timetext.ParseTime(source, r.now)
	if notATime == nil {
		return r.remasked(o.RecordedCatalog(ctx, at, r.service))
	}
	c, err := o.SavedCatalog(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not now, dc:NAME, a file or a time: %w", source, notATime)
	}
	return r.remasked(c, err)
}

// remasked hides what these settings or specs mark, and those of the run that kept the catalog did not.
func (r *catalogReader) remasked(c *snapshot.Catalog, err error) (*snapshot.Catalog, error) {
	if marks := r.masker.Marks(); err == nil && len(marks.Keys)+len(marks.Fields)+len(marks.Values) > 0 {
		c.Snapshot = r.masker.Snapshot(c.Snapshot)
		c.Pending = r.masker.Changes(c.Pending)
	}
	return c, err
}
