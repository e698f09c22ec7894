package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/snapshot"
)

// scanSource is what a scan audits: Consul or, with --from, a snapshot.
type scanSource struct {
	path     string
	snapshot *snapshot.Catalog
}

func (source *scanSource) declare(cmd *cobra.Command) {
	const usage = "audit the snapshot in this `file`, with no Consul, state or alerts"
	cmd.Flags().StringVar(&source.path, "from", os.Getenv(variableOf("from")), usage)
}

func (source *scanSource) engine(cmd *cobra.Command, s *settings, o setup.Options) (*engine.Engine, error) {
	if source.path == "" {
		return o.Engine()
	}
	// A config file that is shared with live runs may have these, so only the flags are refused.
	for _, flag := range []string{"watch", "nomad", "kubernetes", "traefik", "state"} {
		if cmd.Flags().Changed(flag) {
			return nil, fmt.Errorf("--from audits a snapshot against spec files alone, so it does not go with --%s", flag)
		}
	}
	s.Watch = 0
	var err error
	source.snapshot, err = o.SavedCatalog(source.path)
	if err != nil {
		return nil, err
	}
	return o.SnapshotEngine(source.path, source.snapshot)
}

// describe says in the report how old a snapshot is, and what it cannot show.
func (source *scanSource) describe(s *settings, r *finding.Result) {
	c := source.snapshot
	if c == nil {
		return
	}
	r.Notices = append(r.Notices, "the snapshot is "+phrase.Duration(r.Time.Sub(c.Time))+" old")
	skip := func(what, why string) { r.Unchecked = append(r.Unchecked, finding.Unchecked{What: what, Why: why}) }
	const onlyFiles = "a snapshot is audited against spec files alone"
	skip("the member list and agents' own state", "a snapshot holds only the catalog")
	if s.Nomad {
		skip("drift from live Nomad", onlyFiles)
	}
	if s.Kubernetes.Live {
		skip("the live Kubernetes cluster", onlyFiles)
	}
	if c.Links == nil {
		skip("peerings, prepared queries and the default intention", "the snapshot does not hold them")
	}
	if !c.Recorded {
		return
	}
	skip("single health checks", "a snapshot of the past has only their worst status")
	for _, doubt := range c.Doubts {
		r.Notices = append(r.Notices, doubt.String())
	}
}
