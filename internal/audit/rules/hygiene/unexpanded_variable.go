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

// variablesIn gives the variables that a text refers to, without the capture groups that the tags define.
func variablesIn(text string, tags []string) (variables []string) {
	if strings.IndexByte(text, '$') < 0 {
		return nil
	}
	for _, match := range variableReference().FindAllStringSubmatch(text, -1) {
		definesIt := func(tag string) bool {
			return strings.Contains(tag, "?P<"+match[1]+">") || strings.Contains(tag, "?<"+match[1]+">")
		}
		if !slices.ContainsFunc(tags, definesIt) {
			variables = append(variables, match[1])
		}
	}
	return variables
}

func holdsVariable(text string, tags []string) bool { return len(variablesIn(text, tags)) > 0 }

// textsIn gives those of an instance's field that hold a variable.
func textsIn(i *catalog.Instance, field string) []string {
	texts := []string{i.Service}
	if key, isMeta := strings.CutPrefix(field, "meta."); isMeta {
		texts = []string{i.Meta[key]}
	} else if field == "tags" {
		texts = slices.Clone(i.Tags)
	}
	return slices.DeleteFunc(texts, func(text string) bool { return !holdsVariable(text, i.Tags) })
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
		texts := textsIn(first, field)
		f.Actual = catalog.List(texts)
		if field != "tags" {
			f.Actual = catalog.Text(texts[0])
		}
		f.Message = fmt.Sprintf("a variable was registered as literal text in the %s of %s", field, phrase.Count(f.Count, "instance"))
		f.Advice = "Check the variable's spelling, and that the writer can resolve it in this field."
		if facts.IsPlan() {
			found = append(found, foreseenVariables(facts, f, first)...)
		} else {
			found = append(found, f)
		}
	}
	return found
}

// foreseenVariables makes a finding of each variable that would be new in a field, so that an old one hides none.
func foreseenVariables(facts *audit.Facts, f audit.Draft, planned *catalog.Instance) (found []audit.Draft) {
	toldOf := facts.Present().Snapshot.Services[planned.ServiceKey()]
	if audit.IsSidecar(planned) {
		toldOf = slices.Concat(toldOf, facts.Snapshot.Services[audit.DestinationKey(planned)])
	}
	known := map[string]bool{}
	for _, i := range toldOf {
		for _, variable := range variablesIn(strings.Join(textsIn(i, f.Field), " "), i.Tags) {
			known[variable] = true
		}
	}
	for _, text := range textsIn(planned, f.Field) {
		for _, variable := range variablesIn(text, planned.Tags) {
			if known[variable] {
				continue
			}
			known[variable] = true
			shown := "${" + variable + "}"
			if isSensitive := facts.Masker.Field(planned.Service, f.Field, text) != text; isSensitive {
				shown = "a variable"
			}
			f.Matter = planned.Service + " " + variable
			f.Message = fmt.Sprintf("%s would be registered as literal text in the %s", shown, f.Field)
			found = append(found, f)
		}
	}
	return found
}

func fieldsWithVariables(i *catalog.Instance) []string {
	var fields []string
	if holdsVariable(i.Service, i.Tags) {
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
