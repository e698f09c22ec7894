package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/spec"
)

// plannedNode stands for whichever node a new instance would get.
const plannedNode = "(not placed yet)"

// addServices goes by the order of the specs, in which a sidecar follows its service.
func (p *Plan) addServices(facts *Facts) {
	var parents []*catalog.Instance
	fileOfJob := map[string]string{}
	for at, b := range facts.ExpectedServices {
		want := b.Want
		var own []*catalog.Instance
		switch {
		case !isToBeApplied(facts, b):
		case want.Count.Max == 0:
			p.removeScaledToZero(b)
		case want.Count.Min > 0:
			own = p.register(facts, b, parents, fileOfJob)
		case len(b.Slots) == 0 || slices.ContainsFunc(b.Slots, hasDrifted):
			p.leaveOutService(want, whyMayNotRun)
		}
		if want.Parent != nil {
			continue
		}
		parents = own
		hasSidecar := at+1 < len(facts.ExpectedServices) && facts.ExpectedServices[at+1].Want.Parent != nil
		if want.Job != nil && !hasSidecar && len(b.Slots) == 1 && len(b.Slots[0].Alternatives) == 1 {
			p.removeSidecars(facts, want, own)
		}
	}
	p.removeRenamed(facts)
}

// register gives the instances that are a spec's own, whether they run or would be new.
func (p *Plan) register(facts *Facts, b *match.ServiceBinding, parents []*catalog.Instance, fileOfJob map[string]string) []*catalog.Instance {
	live := p.rewriteDrifted(b)
	switch {
	case len(live) > 0:
		p.rewriteUnset(facts, b.Want, live)
		p.addCanary(facts, b.Want, live)
		return live
	case isFirstFileOfJob(fileOfJob, b.Want):
		return p.addNew(facts, b, parents)
	}
	p.leaveOutService(b.Want, whyOtherFile)
	return nil
}

// leaveOutService lets a service stand for its sidecar.
func (p *Plan) leaveOutService(want *spec.Service, why string) {
	if want.Parent == nil {
		p.leaveOut(want.Name.String(), why)
	}
}

func hasDrifted(slot *match.Slot) bool { return len(slot.Drifted) > 0 }

// isWriter is false for a spec that only describes, and for what a live scheduler says.
func isWriter(facts *Facts, want *spec.Service) bool {
	return want.Origin != spec.Native && specFiles(facts)[want.Source.File]
}

// isNameless reports a spec that gives no part of its service's name.
func isNameless(want *spec.Service) bool { return cmp.Or(want.Parent, &want.Name).Vacuous() }

// isToBeApplied is false for a spec that writes nothing, and for one of which too little is known.
func isToBeApplied(facts *Facts, b *match.ServiceBinding) bool {
	if !isWriter(facts, b.Want) || isNameless(b.Want) {
		return false
	}
	isInSight := len(b.Sites) > 0 && len(b.Unseen) == 0 && !b.WrongNamespace
	return isInSight && !facts.Workload.IntentOf(b.Key()).IsStopped()
}

// rewriteUnset is for a proposed spec with a variable that Nomad does not set. Any live text fits that, so it shows no drift.
// A spec that is in use may have had the variable filled in by a tool.
func (p *Plan) rewriteUnset(facts *Facts, want *spec.Service, live []*catalog.Instance) {
	if len(want.Unset) == 0 || !facts.BeforeMerge {
		return
	}
	for _, i := range live {
		p.rewrite(want, i)
	}
}

func (p *Plan) rewrite(want *spec.Service, live *catalog.Instance) {
	if !p.replaced[live] {
		p.replaced[live] = true
		p.write(want, *live, false)
	}
}

// isFirstFileOfJob passes over the further files of one job, which are for other environments.
func isFirstFileOfJob(fileOfJob map[string]string, want *spec.Service) bool {
	if want.Job == nil {
		return true
	}
	fileOfJob[want.Job.Key()] = cmp.Or(fileOfJob[want.Job.Key()], want.Source.File)
	return fileOfJob[want.Job.Key()] == want.Source.File
}

// rewriteDrifted gives the live instances that are a spec's own.
func (p *Plan) rewriteDrifted(b *match.ServiceBinding) (own []*catalog.Instance) {
	for _, slot := range b.Slots {
		for _, c := range slot.Drifted {
			if c.Expectation == b.Want {
				p.rewrite(b.Want, c.Instance)
			}
		}
		isOfAnotherJob := func(e *spec.Service) bool {
			return e.Job != nil && b.Want.Job != nil && e.Job.Key() != b.Want.Job.Key()
		}
		if !slices.ContainsFunc(slot.Alternatives, isOfAnotherJob) {
			own = append(own, slot.Instances...)
			continue
		}
		// The IDs do not tell the jobs apart. Of two that declare the same, only the first was given instances.
		share := slot.ByAlternative[b.Want]
		if len(share) == 0 {
			share = slices.DeleteFunc(slices.Clone(slot.Instances), func(i *catalog.Instance) bool { return !match.Fits(b.Want, i) })
		}
		own = append(own, share...)
	}
	return own
}

// addNew registers one instance, and takes out what is left of the job's earlier form.
func (p *Plan) addNew(facts *Facts, b *match.ServiceBinding, parents []*catalog.Instance) []*catalog.Instance {
	want := b.Want
	blank := catalog.Instance{Scope: b.Sites[0].Scope(), Node: cmp.Or(want.Node, plannedNode), Service: textFor(want, want.Name), Port: 1}
	blank.Namespace = catalog.Default
	if b.Sites[0].Enterprise {
		blank.Namespace = b.Scope.Namespace
	}
	blank.ID = plannedID(want)
	switch {
	case want.Parent != nil && len(parents) > 0:
		blank.Scope, blank.Node, blank.ID = parents[0].Scope, parents[0].Node, parents[0].ID+catalog.SidecarSuffix
	case len(b.Matches) == 1:
		blank.Scope = b.Matches[0].Scope
	case len(b.Sites) > 1:
		p.leaveOutService(want, whyNoPlace)
		return nil
	}
	if _, isTaken := p.byKey[blank.Key()]; isTaken {
		return nil
	}
	added := p.write(want, blank, true)
	if HoldsUnknown(added.Service) {
		p.unnamed = append(p.unnamed, want.Name)
		p.leaveOutService(want, whyUnnamed)
	}
	if want.Job == nil || want.Parent != nil {
		return []*catalog.Instance{added}
	}
	for _, s := range b.Matches {
		earlier := slices.DeleteFunc(slices.Clone(s.Instances), func(i *catalog.Instance) bool { return !isEarlierForm(facts, s, i, added, want) })
		for _, i := range earlier {
			p.replaced[i] = true
		}
		p.removeSidecars(facts, want, earlier)
	}
	return []*catalog.Instance{added}
}

// isEarlierForm reports an instance that no job file claims, and that the job registered before its group or port was renamed.
func isEarlierForm(facts *Facts, s *match.Service, live, planned *catalog.Instance, want *spec.Service) bool {
	isClaimed := slices.ContainsFunc(s.Expected, func(e *spec.Service) bool { return e.Origin == spec.NomadFile && e.ID.Match(live.ID) })
	if !IsNomadTask(live.ID) || isClaimed {
		return false
	}
	if replica := facts.Workload.ReplicaBehind(live.ID); replica != nil && replica.Job != nil {
		return replica.Job.Key() == want.Job.Key()
	}
	sidecarKey := catalog.ServiceKey{Scope: live.Scope, Name: live.Service + catalog.SidecarSuffix}
	sidecar := facts.Snapshot.Find(sidecarKey, live.Node, live.ID+catalog.SidecarSuffix)
	if sidecar != nil && IsSidecar(sidecar) && sidecar.Proxy.NomadJob != "" {
		return sidecar.Proxy.NomadJob == want.Job.Name
	}
	if liveTeam, team := facts.TeamOf(live), facts.TeamOf(planned); liveTeam != "" || team != "" {
		return liveTeam == team
	}
	hasSameTags := len(live.Tags) > 0 && slices.Equal(live.Tags, planned.Tags)
	return hasSameTags || registrar(live) == registrar(planned)
}

// registrar is the group or task in an ID of Nomad's.
func registrar(i *catalog.Instance) string {
	rest := strings.TrimPrefix(i.ID, catalog.NomadTaskPrefix+catalog.AllocationID(i.ID))
	return rest[:max(strings.LastIndex(rest, "-"+i.Service+"-"), 0)]
}

// TeamOf gives the team that an instance's own meta or tags name, or "".
func (facts *Facts) TeamOf(i *catalog.Instance) string { return owner.NamedIn(facts.OwnerKeys, i) }

func (p *Plan) removeSidecars(facts *Facts, want *spec.Service, parents []*catalog.Instance) {
	if len(parents) == 0 {
		return
	}
	key := catalog.ServiceKey{Scope: parents[0].Scope, Name: parents[0].Service + catalog.SidecarSuffix}
	if facts.Snapshot.Services[key] == nil {
		return
	}
	for _, parent := range parents {
		if sidecar := facts.Snapshot.Find(key, parent.Node, parent.ID+catalog.SidecarSuffix); sidecar != nil {
			p.replaced[sidecar] = true
			p.reshaped[strings.ToLower(parent.Service)] = want
		}
	}
}

func (p *Plan) write(want *spec.Service, i catalog.Instance, isNew bool) *catalog.Instance {
	r := Registration{Instance: asDeclared(want, i), Want: want, IsNew: isNew}
	p.written = append(p.written, r)
	p.byKey[r.Key()] = r
	return r.Instance
}
