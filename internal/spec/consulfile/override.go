package consulfile

import (
	"path/filepath"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Override drops each agent definition that a later one with its ID in the same folder replaces, as an agent
// does. The services are in order of path. Those of other origins pass through.
func Override(services []*spec.Service) []*spec.Service {
	type slot struct {
		catalog.Scope
		folder, id string
	}
	taken := map[slot]bool{}
	kept := make([]*spec.Service, 0, len(services))
	for _, s := range slices.Backward(services) {
		if s.Origin == spec.ConsulFile && s.ID != nil {
			at := slot{s.Scope, filepath.Dir(s.Source.File), s.ID.String()}
			if taken[at] {
				continue
			}
			taken[at] = true
		}
		kept = append(kept, s)
	}
	slices.Reverse(kept)
	return kept
}
