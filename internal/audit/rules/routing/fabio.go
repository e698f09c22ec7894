package routing

import (
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
)

// checkTime is how long a writer may take to register an instance's checks after the instance.
const checkTime = 5 * time.Second

// fabioRejections finds what Fabio refuses. It has no API that says so.
func fabioRejections(facts *audit.Facts) (rejections []rejection) {
	for _, run := range servingRuns(facts) {
		prefixes := slices.DeleteFunc(slices.Clone(run.instances[0].Tags), func(tag string) bool { return !strings.HasPrefix(tag, fabioPrefix) })
		if len(prefixes) == 0 {
			continue
		}
		reject := func(route string, instances []*catalog.Instance, tags []string, why, advice string) {
			if len(instances) > 0 {
				rejections = append(rejections, rejection{route: route, instances: instances, tags: tags, why: why, advice: advice})
			}
		}
		// Fabio finds instances by their checks.
		checked := slices.DeleteFunc(slices.Clone(run.instances), func(i *catalog.Instance) bool { return len(i.Checks) == 0 })
		if len(checked) == 0 {
			rejections = append(rejections, rejection{
				route: "fabio check", instances: run.instances, tags: prefixes, mustLast: checkTime,
				why: "Fabio adds no route to an instance that has no check", advice: "Give the service a check.",
			})
			continue
		}
		quoted := slices.DeleteFunc(slices.Clone(checked), func(i *catalog.Instance) bool { return len(tagsWithQuote(i)) == 0 })
		if len(quoted) > 0 {
			reject("fabio quote", quoted, tagsWithQuote(quoted[0]),
				"a tag holds a double quote, at which Fabio stops updating the routes of every service", "Take the double quote out of the tag.")
		}
		if bare := slices.DeleteFunc(slices.Clone(prefixes), hasPathOrPort); len(bare) > 0 {
			reject("fabio slash", checked, bare, "Fabio ignores a host with no slash after it", "End the host with a slash.")
		}
		if slices.ContainsFunc(prefixes, func(tag string) bool { return !strings.Contains(tag, " redirect=") }) {
			reject("fabio port", withoutPort(checked), prefixes, "Fabio's route leads to an instance with no port, so its requests fail",
				"Register the service with a port. In Nomad, set port in its service block.")
		}
	}
	return rejections
}

// tagsWithQuote gives those that Fabio copies into its route command, which then does not parse.
func tagsWithQuote(i *catalog.Instance) []string {
	return slices.DeleteFunc(slices.Clone(i.Tags), func(tag string) bool {
		if strings.HasPrefix(tag, fabioPrefix) {
			_, tag, _ = strings.Cut(tag, " ")
		}
		return !strings.Contains(tag, `"`)
	})
}

func hasPathOrPort(tag string) bool {
	route, _, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(tag, fabioPrefix)), " ")
	return strings.HasPrefix(route, ":") || strings.Contains(route, "/")
}
