package scan

import (
	"context"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// lookup is a read of one service by name.
type lookup struct {
	key  catalog.ServiceKey
	mode transport.Consistency
	// atLeast is a write to the service that another answer has shown.
	atLeast uint64
	prepaid bool
}

// outcome is what a read of a service or a node came to.
type outcome struct {
	// changed holds the services in which an instance had come, gone or been rewritten.
	changed []catalog.ServiceKey
	// surprise is true if a write was found that Consul had merged with a later one, and never reported.
	surprise bool
	// cost is to Consul.
	cost time.Duration
	// index is that of the answer.
	index uint64
}

func (o *outcome) add(other outcome) {
	o.changed = append(o.changed, other.changed...)
	o.surprise = o.surprise || other.surprise
	o.cost += other.cost
}

// errUnsure stands for a stale answer that only the leader's can settle.
var errUnsure = fullReadCause{AfterRestore, "a stale answer may be too old"}

// errNoRemoval stands for a service that is gone under the index of a write to something else.
// Consul gives that index only where no service was ever removed.
var errNoRemoval = fullReadCause{AfterRestore, "a service is gone, although none was removed"}

// holdsService needs v.mu, as does isWrite.
func (v *View) holdsService(z *site, key catalog.ServiceKey, state *serviceState) bool {
	return slices.ContainsFunc(state.spellings, func(name string) bool { return len(v.state.Services[z.key(key.Namespace, name)]) > 0 })
}

// isWrite reports whether the index is that of the last write to the instances on some node.
func (z *site) isWrite(index uint64) bool {
	for _, state := range z.nodes {
		if state.newest == index {
			return true
		}
	}
	return false
}

// reread brings one service up to date.
func (v *View) reread(ctx context.Context, z *site, l lookup) (outcome, error) {
	z.reading.RLock()
	defer z.reading.RUnlock()
	state := v.lockService(z, l.key)
	defer state.reading.Unlock()

	result, err := v.readAndApply(ctx, z, l, state)
	if _, doubtful := needsFullRead(err); doubtful && l.mode == transport.StaleRead {
		return v.readAndApply(ctx, z, lookup{key: l.key, mode: transport.ConsistentRead}, state)
	}
	return result, err
}

// lockService takes the service's own lock, for the caller to release.
func (v *View) lockService(z *site, key catalog.ServiceKey) *serviceState {
	for {
		v.mu.Lock()
		state := z.service(key)
		v.mu.Unlock()
		state.reading.Lock()
		v.mu.Lock()
		forgotten := z.services[folded(key)] != state
		v.mu.Unlock()
		if !forgotten {
			return state
		}
		state.reading.Unlock()
	}
}

func (v *View) readAndApply(ctx context.Context, z *site, l lookup, state *serviceState) (outcome, error) {
	r := z.serviceRequest(l.key, l.mode)
	r.Prepaid = l.prepaid
	v.mu.Lock()
	least := v.leastIndex(z, l.key)
	v.mu.Unlock()
	r.AtLeast = max(l.atLeast, least)
	read, err := z.readService(ctx, z.newDecoder(), r)
	if err != nil {
		return outcome{}, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	// Consul keeps no index for a service without instances, so nothing shows how old such an answer is.
	// One that follows a probe and only repeats that the service is gone is harmless.
	stillGone := len(state.spellings) == 0 && l.atLeast > 0
	hasJustGone := len(read.instances) == 0 && !stillGone
	needsTheLeader := hasJustGone || state.lostToRename
	if read.Mode == transport.StaleRead && needsTheLeader {
		return outcome{}, errUnsure
	}
	if len(read.instances) > 0 && read.Index < least && !z.renumbers.Load() {
		return outcome{}, errIndexFell
	}
	if len(read.instances) == 0 && v.holdsService(z, l.key, state) && z.isWrite(read.Index) {
		return outcome{}, errNoRemoval
	}
	result, err := v.applyService(z, l.key, state, read)
	result.cost = costOf(1, read.Bytes)
	result.index = read.Index
	return result, err
}

// leastIndex is the lowest index that a service can have, short of a restore. It needs v.mu.
func (v *View) leastIndex(z *site, key catalog.ServiceKey) uint64 {
	state := z.service(key)
	index := state.index
	for _, name := range state.spellings {
		for _, i := range v.state.Services[z.key(key.Namespace, name)] {
			index = max(index, i.Modify)
		}
	}
	return index
}

func (v *View) applyService(z *site, asked catalog.ServiceKey, state *serviceState, read serviceRead) (outcome, error) {
	coverage := v.coverageOf(z)
	if read.Filtered && coverage.Visibility < catalog.Filtered {
		return outcome{}, errACLsChanged
	}
	fresh := catalog.NewSnapshot(time.Now())
	v.state.Time = fresh.Time
	removedNodes := v.applyNodesOf(z, read.nodes, read.Index)
	for at, i := range read.instances {
		if !removedNodes[read.nodes[at]] {
			i.Checks = v.newestChecks(z, i, read.Index)
			fresh.Services[i.ServiceKey()] = append(fresh.Services[i.ServiceKey()], i)
		}
	}
	spellings := append(slices.Clone(state.spellings), asked.Name)
	for key, instances := range fresh.Services {
		slices.SortFunc(instances, catalog.CompareInstances)
		spellings = append(spellings, key.Name)
	}
	spellings = distinct(spellings, "")

	verified := !read.Filtered && z.aclFiltering == filteringReported
	var changes []catalog.Change
	for _, name := range spellings {
		key := z.key(asked.Namespace, name)
		changes = append(changes, catalog.DiffService(v.state.Services[key], fresh.Services[key], v.state, v.state)...)
		fresh.Coverage.Verified[key] = verified
		fresh.Coverage.RemovalIndex[key] = read.Index
	}
	fresh.Coverage.Sites = []catalog.Site{*coverage}
	if err := continues(fresh, changes); err != nil {
		return outcome{}, err
	}

	result := outcome{surprise: z.search.found(changes, indexRange{max(z.floor, state.index), read.Index})}
	state.index = read.Index
	state.lostToRename = false
	state.spellings = nil
	for _, name := range spellings {
		key := z.key(asked.Namespace, name)
		v.setService(z, key, fresh.Services[key])
		if len(fresh.Services[key]) > 0 {
			state.spellings = append(state.spellings, name)
		}
		if !v.following || coverage.Visibility != catalog.Full {
			v.state.Coverage.Verified[key] = verified
			v.state.Coverage.RemovalIndex[key] = read.Index
		}
	}
	for _, c := range changes {
		if c.Type == catalog.Registered {
			v.forgetOldName(z, fresh.Find(c.ServiceKey(), c.Node, c.ID))
		}
	}
	if len(changes) > 0 {
		v.record(changes...)
		result.changed = []catalog.ServiceKey{asked}
	}
	return result, nil
}

// continues gives a fullReadCause if the changes cannot have come about by writes since the site was last complete.
func continues(fresh *catalog.Snapshot, changes []catalog.Change) error {
	checked := catalog.ReplaceBreaksWithGaps(fresh.Coverage.Sites, fresh, changes)
	switch {
	case len(checked) == 0 || checked[0].Type != catalog.Gap:
		return nil
	case checked[0].IsRestore():
		return fullReadCause{AfterRestore, checked[0].Why}
	case fresh.Coverage.Sites[0].Visibility == catalog.Partial:
		return fullReadCause{AfterFailure, checked[0].Why}
	}
	return errACLsChanged
}

// forgetOldName handles an instance that was rewritten under another service name,
// which does not raise the index of the service that it left.
func (v *View) forgetOldName(z *site, i *catalog.Instance) {
	if i.Create == i.Modify {
		return
	}
	for key, instances := range v.state.Services {
		if key.Scope != i.Scope || key.Name == i.Service {
			continue
		}
		if old := v.state.Find(key, i.Node, i.ID); old != nil && old.Modify < i.Modify {
			left := slices.DeleteFunc(slices.Clone(instances), func(other *catalog.Instance) bool { return other == old })
			v.record(catalog.DiffService(instances, left, v.state, v.state)...)
			v.setService(z, key, left)
			z.service(key).lostToRename = true
		}
	}
}

// applyRewrite takes an instance from a read of its node. That has no checks, so it keeps those that it had.
func (v *View) applyRewrite(z *site, i *catalog.Instance) outcome {
	z.reading.RLock()
	defer z.reading.RUnlock()
	key := i.ServiceKey()
	state := v.lockService(z, key)
	defer state.reading.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.state.Find(key, i.Node, i.ID)
	if old == nil || old.Create != i.Create || old.Modify >= i.Modify {
		return outcome{} // A read by name came first.
	}
	i.Checks = old.Checks
	z.checksDue.push(i.Node)
	v.state.Time = time.Now()
	instances := withInstance(v.state.Services[key], i)
	changes := catalog.DiffService(v.state.Services[key], instances, v.state, v.state)
	v.setService(z, key, instances)
	v.record(changes...)
	return outcome{changed: []catalog.ServiceKey{key}, surprise: z.search.found(changes, indexRange{old.Modify, i.Modify})}
}
