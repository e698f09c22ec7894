package audit

import (
	"fmt"
	"strconv"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// LastChange says what was last written to a service, or nothing if that is not remembered. It quotes no tag or meta value.
func (facts *Facts) LastChange(service catalog.ServiceKey) string {
	var last *catalog.Change
	for _, t := range facts.History().ByService[service] {
		if last == nil || t.Last().Time.After(last.Time) {
			last = t.Last()
		}
	}
	if last == nil {
		return ""
	}
	when := "at "
	if !history.SeenLive(last) {
		when = "by "
	}
	when += last.Time.UTC().Format(time.TimeOnly + " UTC")
	text := fmt.Sprintf("%s on %q was %s %s", facts.NameInstance(last.ID), last.Node, last.Type, when)
	var deployed time.Time
	for _, r := range facts.History().Replacements(service) {
		switch {
		case r.Label != history.Deploy:
		case r.Old.Removal() == last, r.Next.Arrival() == last:
			return text + ", in a deploy"
		case r.Next.Arrival().Time.After(deployed):
			deployed = r.Next.Arrival().Time
		}
	}
	if !deployed.IsZero() {
		text += "; it was last deployed at " + deployed.UTC().Format(time.TimeOnly+" UTC")
	}
	return text
}

// NameInstance is short for one of Nomad's, whose CLI takes the start of an allocation's ID.
func (facts *Facts) NameInstance(id string) string {
	if allocation := catalog.AllocationID(id); allocation != "" {
		return fmt.Sprintf("allocation %.8s", allocation)
	}
	return "instance " + strconv.Quote(facts.Masker.ID(id))
}
