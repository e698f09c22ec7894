package audit

import (
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Canary is an instance that a deploy would run beside the old ones, until it is promoted.
type Canary struct {
	Registration
	// Beside are the live instances of its spec.
	Beside []*catalog.Instance
}

// canarySuffix tells a canary's ID from that of the instance which it is modelled on.
const canarySuffix = " (canary)"

// Canaries are not in the catalog of the plan, which is as it would be after the deploy.
func (p *Plan) Canaries() []Canary { return p.canaries }

// addCanary needs a deploy to be in sight. Before a merge one always is, as the catalog does not show a new image.
func (p *Plan) addCanary(facts *Facts, want *spec.Service, live []*catalog.Instance) {
	if !want.DeploysCanaries || len(live) == 0 {
		return
	}
	if isRewritten := p.replaced[live[0]]; !isRewritten && !facts.BeforeMerge {
		return
	}
	asCanary := *want
	if want.Canary != nil {
		asCanary.Tags = want.Canary.Tags
		asCanary.Meta = want.Canary.Meta
	}
	r := Registration{Instance: asDeclared(&asCanary, *live[0]), Want: want}
	r.Node = plannedNode
	r.ID += canarySuffix
	p.byKey[r.Key()] = r
	p.canaries = append(p.canaries, Canary{Registration: r, Beside: live})
}
