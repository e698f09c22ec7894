package audit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// blameKey names an instance, or with no ID a whole node, whose state a finding of the rule accounts for.
type blameKey struct {
	rule string
	node catalog.NodeKey
	id   string
}

// blame records that a finding accounts for the state of an instance or, with no instance, of a whole node.
func (p *pass) blame(rule, findingID string, node catalog.NodeKey, instance string) {
	p.history().blames[blameKey{rule, node, instance}] = findingID
}

// blamedFor gives the ID of the rule's finding that accounts for an instance, if there is one.
func (p *pass) blamedFor(rule string, scope catalog.Scope, node, instance string) string {
	blames := p.history().blames
	if id := blames[blameKey{rule, nodeIn(scope, node), instance}]; id != "" {
		return id
	}
	return blames[blameKey{rule, nodeIn(scope, node), ""}]
}

// rootCauses lists, deepest first, the rules whose findings can be a cause. Each explains absent instances,
// and the findings of the listed rules on the instances that it is blamed for.
var rootCauses = []struct {
	rule     string
	explains []string
}{
	{sharedNomadAgentID, []string{flappingID, instanceChurnID, checkDriftID}},
	{doomedRegistrationID, []string{flappingID, instanceChurnID}},
	{nodeFailedID, []string{
		zombieInstanceID, orphanSidecarID, roleCountID, tagDriftID, tagOrderID, metaDriftID, fieldDriftID, checkDriftID, "node-drift",
	}},
	{flappingID, []string{instanceChurnID, "node-drift"}},
	{massRemovalID, nil},
	{zombieInstanceID, []string{orphanSidecarID}},
}

// inheritedBySidecars lists the rules whose finding on a service says all that there is to say of its sidecar.
var inheritedBySidecars = []string{instanceChurnID, unexpandedVariableID, mixedNamespacesID, zombieInstanceID, caseCollisionID, doomedRegistrationID}

// fold leaves one finding for each cause. The findings have their IDs and severities.
func (p *pass) fold(findings []finding.Finding) []finding.Finding {
	byID := make(map[string]*finding.Finding, len(findings))
	for n := range findings {
		byID[findings[n].ID] = &findings[n]
	}
	causes := map[string]*finding.Finding{}
	for n := range findings {
		if cause := p.causeOfFinding(&findings[n], byID); cause != nil {
			causes[findings[n].ID] = cause
		}
	}
	effects := map[string][]*finding.Finding{}
	for id, cause := range causes {
		for causes[cause.ID] != nil {
			cause = causes[cause.ID]
		}
		p.hold(id)
		effects[cause.ID] = append(effects[cause.ID], byID[id])
	}
	for id, folded := range effects {
		p.absorb(byID[id], folded)
	}
	return slices.DeleteFunc(findings, func(f finding.Finding) bool { return causes[f.ID] != nil })
}

// absorb makes a cause tell of its effects.
func (p *pass) absorb(cause *finding.Finding, effects []*finding.Finding) {
	var rules, subjects []string
	for _, f := range effects {
		// An outage must not be hidden in a warning.
		if (f.Rule == roleCountID || f.Rule == "missing-service") && p.Settings.Rules[cause.Rule].Severity == 0 {
			cause.Severity = max(cause.Severity, f.Severity)
		}
		if f.Rule != flappingID {
			rules, subjects = append(rules, f.Rule), append(subjects, f.Subject())
		}
	}
	if len(rules) > 0 {
		slices.Sort(rules)
		cause.Message += fmt.Sprintf("; this also explains %s on %s", strings.Join(slices.Compact(rules), ", "), firstNames(subjects))
	}
}

// causeOfFinding gives the finding from which f follows, or nil.
func (p *pass) causeOfFinding(f *finding.Finding, byID map[string]*finding.Finding) *finding.Finding {
	// A cause that has been turned down to info would silence its effects.
	usable := func(id string) *finding.Finding {
		if cause := byID[id]; cause != nil && cause != f && (cause.Severity > finding.Info || f.Severity == finding.Info) {
			return cause
		}
		return nil
	}
	if parent := withoutSidecar(f.Service); parent != f.Service && slices.Contains(inheritedBySidecars, f.Rule) {
		same := *f
		same.Service = parent
		if cause := usable(same.Identify()); cause != nil {
			return cause
		}
	}
	if len(p.history().blames) == 0 || f.Kind != "" {
		return nil
	}
	for _, root := range rootCauses {
		id := p.explainsAbsence(root.rule, f)
		if id == "" && slices.Contains(root.explains, f.Rule) {
			id = p.blamedForAll(root.rule, f)
		}
		if cause := usable(id); cause != nil {
			return cause
		}
	}
	return nil
}

// blamedForAll gives a finding of the rule if that rule is blamed for all that f is about.
func (p *pass) blamedForAll(rule string, f *finding.Finding) string {
	if len(f.Instances) == 0 {
		return p.blamedFor(rule, f.Scope, f.Node, "")
	}
	if f.Count > len(f.Instances) && f.Rule != flappingID && f.Rule != instanceChurnID {
		return ""
	}
	id := ""
	for _, i := range slices.Backward(f.Instances) {
		if id = p.blamedFor(rule, f.Scope, i.Node, i.ID); id == "" {
			break
		}
	}
	return id
}

// explainsAbsence gives the finding of the rule that accounts for what f finds missing, or left over.
func (p *pass) explainsAbsence(rule string, f *finding.Finding) string {
	key := catalog.ServiceKey{Scope: f.Scope, Name: f.Service}
	switch f.Rule {
	case "missing-service":
		// Nothing is removed from a failed node, so only an instance that is expected there can follow from it.
		if rule == nodeFailedID {
			return p.blamedForAll(rule, f)
		}
		return p.explainsRemovals(rule, key, max(len(f.Instances), 1), f.Instances)
	case instanceCountID, roleCountID:
		excess := countExcess(f)
		if excess > 0 && rule == nodeFailedID && f.Rule != roleCountID {
			return p.explainsLeftovers(key, excess)
		}
		if excess < 0 && rule != nodeFailedID {
			return p.explainsRemovals(rule, key, -excess, nil)
		}
	case orphanSidecarID:
		var destination catalog.ServiceKey
		var gone []finding.Instance
		for _, named := range f.Instances {
			if i := p.Snapshot.Find(key, named.Node, named.ID); i != nil {
				destination, gone = destinationKey(i), append(gone, finding.Instance{Node: i.Node, ID: i.Proxy.DestinationID})
			}
		}
		return p.explainsRemovals(rule, destination, f.Count, gone)
	}
	return ""
}

// countExcess is by how many a counting finding's number is too high or, if negative, too low; or 0 if it does not say.
func countExcess(f *finding.Finding) int {
	actual, err := strconv.Atoi(f.Actual.Text)
	bounds := strings.FieldsFunc(f.Expected.Text, func(r rune) bool { return r < '0' || r > '9' })
	if err != nil || len(bounds) == 0 {
		return 0
	}
	low, _ := strconv.Atoi(bounds[0])
	high, _ := strconv.Atoi(bounds[len(bounds)-1])
	return actual - min(max(actual, low), high)
}

// explainsRemovals gives a finding of the rule if it is blamed for enough of the service's absent instances, or of
// those among them that are named. Parts of the key's scope may be empty, as a spec's are.
func (p *pass) explainsRemovals(rule string, key catalog.ServiceKey, needed int, named []finding.Instance) string {
	for _, t := range p.history().removedOf(key) {
		last := t.last()
		if len(named) > 0 && !slices.ContainsFunc(named, func(i finding.Instance) bool { return i.ID == t.id && (i.Node == "" || i.Node == t.node) }) {
			continue
		}
		// What flapped and then stayed away is an outage of its own.
		if rule == flappingID && p.Now.Sub(last.Time) > longAbsence {
			continue
		}
		if id := p.blamedFor(rule, t.Scope, t.node, t.id); id != "" {
			if needed--; needed == 0 {
				return id
			}
		}
	}
	return ""
}

// removedOf lists the instances of a service whose last change is their removal.
func (h *changeIndex) removedOf(key catalog.ServiceKey) []*trail {
	if h.removed == nil {
		h.removed = map[string][]*trail{}
		for _, t := range h.instances {
			if t.last().Type == catalog.Deregistered {
				h.removed[t.Name] = append(h.removed[t.Name], t)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(h.removed[key.Name]), func(t *trail) bool {
		return !livesIn(key.Scope, t.Scope)
	})
}

// explainsLeftovers gives a failed node's finding if failed nodes hold enough of the service's instances:
// their scheduler has replaced them, and nobody is there to deregister them.
func (p *pass) explainsLeftovers(key catalog.ServiceKey, needed int) string {
	for _, i := range p.Snapshot.Services[key] {
		if id := p.blamedFor(nodeFailedID, i.Scope, i.Node, i.ID); id != "" {
			if needed--; needed == 0 {
				return id
			}
		}
	}
	return ""
}
