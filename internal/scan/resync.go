package scan

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan/transport"
)

// Reason says why a site is read in full. It is fit to be a metric's label.
type Reason string

// The reasons.
const (
	// ForAudit is a call of Refresh.
	ForAudit Reason = "audit"
	// ForConfirmation is a Confirm of too many services to read them one by one.
	ForConfirmation Reason = "confirmation"
	// AfterFailure follows reads that failed.
	AfterFailure Reason = "failure"
	// AfterRestore follows an answer that does not continue the view, as after a snapshot restore.
	AfterRestore Reason = "restore"
	// AfterACLChange follows a change in what the token can see.
	AfterACLChange Reason = "acl"
	// AfterNamespaceChange follows a namespace that came or went.
	AfterNamespaceChange Reason = "namespace"
)

// Reasons lists them all.
var Reasons = []Reason{ForAudit, ForConfirmation, AfterFailure, AfterRestore, AfterACLChange, AfterNamespaceChange}

// fullReadCause is an error after which the site must be read afresh, although Consul answers.
type fullReadCause struct {
	reason Reason
	detail string
}

func (c fullReadCause) Error() string { return c.detail }

var (
	errACLsChanged = fullReadCause{AfterACLChange, "ACLs changed what the token can see"}
	errIndexFell   = fullReadCause{AfterRestore, "an index went backwards"}
)

func needsFullRead(err error) (fullReadCause, bool) { return errors.AsType[fullReadCause](err) }

const (
	// removalSample services are enough to tell removals from a restore.
	removalSample = 20
	// After a restore, a follower may for a while hold the catalog from before it, under higher indexes.
	restoreSpreadTime = 15 * time.Second
)

// resync reads a site in full, and records how it differs from what was known.
func (v *View) resync(ctx context.Context, z *site, mode transport.Consistency, cause fullReadCause) {
	z.reading.Lock()
	defer z.reading.Unlock()
	namespaces := z.namespaces
	err := v.readAndReplace(ctx, z, mode, cause, namespaces)
	if cause, again := needsFullRead(err); again {
		err = v.readAndReplace(ctx, z, transport.ConsistentRead, cause, namespaces)
	}
	if err != nil {
		v.client.log.Debug("a site could not be read", "datacenter", z.scope.Datacenter, "partition", z.scope.Partition, "error", err)
		v.markUnread(ctx, z, err)
	}
}

// readAndReplace gives a fullReadCause, and changes nothing, if a stale read does not continue the view.
// The namespaces are those of the read before.
func (v *View) readAndReplace(ctx context.Context, z *site, mode transport.Consistency, cause fullReadCause, namespaces []string) error {
	v.client.log.Debug("reading a site in full", "datacenter", z.scope.Datacenter, "partition", z.scope.Partition, "why", cause.detail)
	if notify := v.client.config.OnFullRead; notify != nil {
		notify(cause.reason)
	}
	fresh, state, err := z.read(ctx, mode, v.Snapshot())
	if err != nil {
		return err
	}
	if err := v.sampleRemovals(ctx, z, fresh); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if z.everRead {
		if err := v.recordDifference(z, fresh, state.readMode, namespaces); err != nil {
			return err
		}
	}
	v.drop(z)
	maps.Copy(v.state.Nodes, fresh.Nodes)
	maps.Copy(v.state.Services, fresh.Services)
	maps.Copy(v.state.Entries, fresh.Entries)
	*v.coverageOf(z) = fresh.Coverage.Sites[0]
	v.state.Time = fresh.Time
	z.everRead = true
	z.siteState = state
	v.record()
	return nil
}

// recordDifference needs v.mu.
func (v *View) recordDifference(z *site, fresh *catalog.Snapshot, mode transport.Consistency, namespaces []string) error {
	held := catalog.NewSnapshot(v.state.Time)
	copyIf(v.state.Nodes, held.Nodes, func(k catalog.NodeKey) bool { return z.holds(k.Scope()) })
	copyIf(v.state.Services, held.Services, func(k catalog.ServiceKey) bool { return z.holds(k.Scope) })
	copyIf(v.state.Entries, held.Entries, func(k catalog.EntryKey) bool { return z.holds(k.Scope) })
	changes := catalog.Diff(held, fresh, configentry.Compare)

	earlier := *v.coverageOf(z)
	var outage []catalog.Change
	if earlier.Visibility == catalog.Unread {
		outage = append(outage, catalog.NewGap(z.scope, z.lostAt, fresh.Time, "Consul could not be read: "+earlier.Why))
		earlier = z.lastGood
		for at := range changes {
			changes[at].Since = z.lostAt
		}
	}
	if !slices.Equal(namespaces, z.namespaces) {
		earlier.Index = 0 // It said nothing of the writes in a new namespace.
	}
	changes = catalog.ReplaceBreaksWithGaps([]catalog.Site{earlier}, fresh, changes)
	if len(changes) > 0 && changes[0].IsRestore() {
		if mode == transport.StaleRead {
			return fullReadCause{AfterRestore, "a stale read looks like a restore"}
		}
		z.leaderUntil.Store(time.Now().Add(restoreSpreadTime).UnixNano())
	}
	v.record(append(outage, changes...)...)
	return nil
}

func copyIf[K comparable, V any](from, to map[K]V, wanted func(K) bool) {
	for key, value := range from {
		if wanted(key) {
			to[key] = value
		}
	}
}

// sampleRemovals asks for the indexes of some services of which a fresh read lacks an instance.
func (v *View) sampleRemovals(ctx context.Context, z *site, fresh *catalog.Snapshot) error {
	var keys []catalog.ServiceKey
	v.mu.Lock()
	for key, held := range v.state.Services {
		gone := func(i *catalog.Instance) bool { return fresh.Find(key, i.Node, i.ID) == nil }
		stillRead := z.holds(key.Scope) && slices.Contains(z.namespaces, key.Namespace)
		if stillRead && len(keys) < removalSample && slices.ContainsFunc(held, gone) {
			keys = append(keys, key)
		}
	}
	v.mu.Unlock()
	for _, key := range keys {
		index, err := z.readIndex(ctx, z.serviceProbe(key, transport.ConsistentRead))
		if err == nil {
			fresh.Coverage.RemovalIndex[key] = index
		} else if !transport.IsUnaddressable(err) {
			return describe("confirm a removal", err)
		}
	}
	return nil
}
