package configentry

import (
	"cmp"
	"strings"

	"consul-auditor/internal/tree"
)

// faultyStatus gives, for each type of condition that says whether traffic is served, the status that says no.
var faultyStatus = map[string]string{"Accepted": "False", "Bound": "False", "ResolvedRefs": "False", "Conflicted": "True"}

// rejectionsIn quotes the conditions of a status by which Consul's API gateway controller turns an entry down.
func rejectionsIn(status *tree.Node) (rejections []string) {
	for _, condition := range status.Get("Conditions").Children() {
		text := func(path ...string) string { return condition.Get(path...).String() }
		if faulty, isKnown := faultyStatus[text("Type")]; !isKnown || text("Status") != faulty {
			continue
		}
		rejection := text("Type") + "=" + text("Status")
		if where := strings.Trim(text("Resource", "Name")+"/"+text("Resource", "SectionName"), "/"); where != "" {
			rejection += " at " + where
		}
		rejections = append(rejections, rejection+": "+cmp.Or(text("Message"), text("Reason")))
	}
	return rejections
}
