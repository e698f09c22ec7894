package scan

import (
	"context"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
)

// rereadFailing brings health up to date from the checks that are not passing. Those are few,
// where the list of all checks is the dearest read there is. No answer may be older than index.
func (v *View) rereadFailing(ctx context.Context, z *site, index uint64, mode consistency) (bytes int, err error) {
	failing := checksByNode{}
	c := &decoder{site: z.scope}
	for _, state := range []catalog.Health{catalog.Warning, catalog.Critical} {
		checks, a, err := z.readChecks(ctx, c, "health/state/"+string(state), "", mode)
		if err != nil {
			return bytes, describe("read failing checks", err)
		}
		if a.index < index {
			return bytes, errIndexFell
		}
		bytes += a.bytes
		for node, list := range checks {
			// A check that moved between the two reads is in both.
			list = append(list, failing[node]...)
			slices.SortStableFunc(list, compareChecks)
			failing[node] = slices.CompactFunc(list, func(a, b ownedCheck) bool { return compareChecks(a, b) == 0 })
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	byName := checksByNode{}
	for key, node := range v.state.Nodes {
		if !z.holds(key.Scope()) {
			continue
		}
		list := failing[strings.ToLower(node.Name)]
		if list != nil {
			byName[node.Name] = list
		}
		if checks, changed := withFailing(node.Checks, checksOf(list, "", "")); changed {
			updated := *node
			updated.Checks, v.state.Nodes[key] = checks, &updated
			v.record()
		}
	}
	for key, instances := range v.state.Services {
		if z.holds(key.Scope) {
			v.applyFailing(key, instances, byName)
		}
	}
	return bytes, nil
}

func (v *View) applyFailing(key catalog.ServiceKey, instances []*catalog.Instance, failing checksByNode) {
	var updated []*catalog.Instance
	for at, i := range instances {
		checks, changed := withFailing(i.Checks, checksOf(failing[i.Node], i.Namespace, i.ID))
		if !changed {
			continue
		}
		if updated == nil {
			updated = slices.Clone(instances)
		}
		updated[at] = new(*i)
		updated[at].Checks = checks
	}
	if updated != nil {
		v.setService(key, updated)
	}
}
