package scan

import (
	"context"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// Confirm reads again, consistently, what a verdict rests on: a snapshot is not atomic.
// What cannot be confirmed lowers the coverage.
func (v *View) Confirm(ctx context.Context, recheck catalog.Recheck) {
	v.mu.Lock()
	sites := v.sites
	v.mu.Unlock()
	for _, z := range sites {
		if v.visibility(z) == catalog.Unread {
			continue
		}
		err := v.confirm(ctx, z, recheck)
		if cause, needed := needsFullRead(err); needed {
			v.resync(ctx, z, transport.ConsistentRead, cause)
		} else if err != nil {
			v.mu.Lock()
			if c := v.coverageOf(z); c.Visibility < catalog.Partial {
				c.Visibility, c.Why = catalog.Partial, err.Error()
			}
			v.mu.Unlock()
		}
	}
}

func (v *View) confirm(ctx context.Context, z *site, recheck catalog.Recheck) error {
	keys, absent, size := v.resolve(z, recheck.Services)
	// Past this many, reading everything again is the lighter way.
	if len(keys) > 100 && len(keys) > size/4 && v.visibility(z) <= catalog.Unverifiable {
		v.resync(ctx, z, transport.ConsistentRead, fullReadCause{ForConfirmation, "too many services are to be read again one by one"})
		keys = keys[:removalSample]
		recheck = catalog.Recheck{}
	}
	if absent || recheck.Nodes || recheck.Entries {
		if err := v.learnACLFiltering(ctx, z); err != nil {
			return err
		}
	}
	err := each(ctx, z.readers(), keys, func(ctx context.Context, key catalog.ServiceKey) error {
		_, err := v.reread(ctx, z, lookup{key: key, mode: transport.ConsistentRead})
		if transport.IsUnaddressable(err) {
			return nil
		}
		return describe(fmt.Sprintf("read service %q again", key.Name), err)
	})
	if err == nil && recheck.Nodes {
		_, err = v.rereadNodes(ctx, z, z.request("catalog/nodes", "", transport.ConsistentRead))
		if err == nil {
			_, _, err = v.rereadFailing(ctx, z, checksQuery{mode: transport.ConsistentRead})
		}
	}
	if recheck.Entries {
		v.rereadEntries(ctx, z, transport.ConsistentRead, 0)
	}
	return err
}

// resolve lists the site's services that the keys may mean, and says if any of them is absent.
func (v *View) resolve(z *site, asked []catalog.ServiceKey) (keys []catalog.ServiceKey, absent bool, size int) {
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, key := range asked {
		inOtherDatacenter := key.Datacenter != "" && key.Datacenter != z.scope.Datacenter
		inOtherPartition := z.enterprise && key.Partition != "" && key.Partition != z.scope.Partition
		if key.Name == "" || inOtherDatacenter || inOtherPartition {
			continue
		}
		for _, namespace := range z.namespaces {
			if !z.enterprise || key.Namespace == "" || key.Namespace == namespace {
				keys = append(keys, z.key(namespace, key.Name))
				absent = absent || len(v.state.Services[z.key(namespace, key.Name)]) == 0
			}
		}
	}
	slices.SortFunc(keys, catalog.ServiceKey.Compare)
	return slices.Compact(keys), absent, len(z.services)
}

func (v *View) learnACLFiltering(ctx context.Context, z *site) error {
	z.reading.RLock()
	defer z.reading.RUnlock()
	v.mu.Lock()
	known := z.aclFiltering != filteringUnknown
	v.mu.Unlock()
	if known {
		return nil
	}
	aclFiltering, err := z.askACLFiltering(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	z.aclFiltering = aclFiltering
	if c := v.coverageOf(z); aclFiltering == filteringSilent && c.Visibility == catalog.Full {
		c.Visibility, c.Why = catalog.Unverifiable, z.whyUnverifiable()
	}
	return err
}
