package hygiene

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// UnexpandedVariable is the rule unexpanded-variable.
var UnexpandedVariable = &audit.Rule{
	ID: "unexpanded-variable", Severity: finding.Warning,
	Summary: "A live name, tag or meta value holds ${NAME}",
	Explanation: `Fires when a registered name, tag or meta value holds ${NAME} as literal text. Nomad registers a variable that it does not know in that way, and Consul's own files expand nothing.

It leaves out ${1}, and ${name} where one of the instance's tags defines a capture group of that name, since Traefik uses both.

Example: a job has the tag version=${NOMAD_META_version} and no meta of that name, so Consul holds exactly that text. That is a warning.

Check the variable's spelling and its place. Nomad resolves ${JOB}, ${TASKGROUP} and ${TASK} only in a service's name, and a task's env only in that task's own services.`,
	CheckService: findUnexpandedVariables, SidecarFollows: true, Foresees: true,
}

var variableReference = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{\s*([A-Za-z_][\w.-]*)[^{}]*\}`) })

// holdsVariable reports whether the text refers to a variable, and not to a capture group that the tags define.
func holdsVariable(text string, tags []string) bool {
	if strings.IndexByte(text, '$') < 0 {
		return false
	}
	return slices.ContainsFunc(variableReference().FindAllStringSubmatch(text, -1), func(match []string) bool {
		return !slices.ContainsFunc(tags, func(tag string) bool {
			return strings.Contains(tag, "?P<"+match[1]+">") || strings.Contains(tag, "?<"+match[1]+">")
		})
	})
}

func findUnexpandedVariables(facts *audit.Facts, s *match.Service) []audit.Draft {
	var holders map[string][]*catalog.Instance
	sameLabels := func(a, b *catalog.Instance) bool { return audit.SameTags(a, b) && audit.SameMeta(a, b) }
	for alike := range audit.RunsOf(s.Instances, sameLabels) {
		for _, field := range fieldsWithVariables(alike[0]) {
			if holders == nil {
				holders = map[string][]*catalog.Instance{}
			}
			holders[field] = append(holders[field], alike...)
		}
	}
	if holders == nil {
		return nil
	}
	var found []audit.Draft
	for _, field := range slices.Sorted(maps.Keys(holders)) {
		first := holders[field][0]
		f := facts.About(holders[field]...)
		f.Field = field
		f.Actual = catalog.Text(first.Service)
		if key, isMeta := strings.CutPrefix(field, "meta."); isMeta {
			f.Actual = catalog.Text(first.Meta[key])
		} else if field == "tags" {
			f.Actual = catalog.List(slices.DeleteFunc(slices.Clone(first.Tags), func(tag string) bool { return !holdsVariable(tag, first.Tags) }))
		}
		f.Message = fmt.Sprintf("a variable was registered as literal text in the %s of %s", field, phrase.Count(f.Count, "instance"))
		f.Advice = "Check the variable's spelling, and that the writer can resolve it in this field."
		found = append(found, f)
	}
	return found
}

func fieldsWithVariables(i *catalog.Instance) []string {
	var fields []string
	if holdsVariable(i.Service, nil) {
		fields = append(fields, "name")
	}
	if slices.ContainsFunc(i.Tags, func(tag string) bool { return holdsVariable(tag, i.Tags) }) {
		fields = append(fields, "tags")
	}
	for key, value := range i.Meta {
		if holdsVariable(value, i.Tags) {
			fields = append(fields, "meta."+key)
		}
	}
	return fields
}
