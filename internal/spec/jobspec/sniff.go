package jobspec

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	jobHeader   = lazyRegexp(`^job(\s*"|\s+(\[\[|\{\{|\$\{|<%|[\w-]+\s*\{))`)
	jobPreamble = lazyRegexp(`^(variable[\s"]|variables\b|locals\b|\[\[|\{[{%#]|[%$]\{|<%)`)
	jobWrapper  = lazyRegexp(`^\{\s*"(?i:job)"\s*:\s*\{\s*"[A-Z]`)
	// HCL has a JSON syntax of its own, in which a label is a key.
	jobInHCLsJSON = lazyRegexp(`"job"\s*:[\s\[]*\{\s*"[^"]+"\s*:[\s\[]*\{[^\x00]*"group"\s*:[^\x00]*"task"\s*:`)

	goTemplate      = lazyRegexp(`\[\[-?\s*(\.|\$\w|/\*|(if|else|end|range|with|define)\b|[a-z]\w*\s+["(.$])`)
	jinjaTemplate   = lazyRegexp(`\{\{.*\}\}|\{\{\s*\w+\s*\||\{%.*%\}|\{#.*#\}|<%.*%>`)
	readersTemplate = lazyRegexp(`\{\{-?\s*(\w+\s+)*[.$]`)
	// Nomad's own variables are upper-case or have a known prefix.
	terraformTemplate = lazyRegexp(`(^|[^$])\$\{\s*[a-z_]\w*\s*\}|(^|[^%])%\{~?\s*(if|for)\b`)
)

const (
	levant    = "Levant or nomad-pack"
	jinja     = "Jinja or the like"
	terraform = "Terraform's templatefile"
	sed       = "sed or the like"
)

func looksLikeJSONJob(text []byte) bool {
	if text = bytes.TrimSpace(text); !bytes.HasPrefix(text, []byte("{")) || !bytes.HasPrefix(bytes.TrimSpace(text[1:]), []byte(`"`)) {
		return false
	}
	return jobWrapper().Match(text) || slices.ContainsFunc([]string{`"TaskGroups"`, `"taskGroups"`, `"taskgroups"`, `"Taskgroups"`},
		func(key string) bool { return bytes.Contains(text, []byte(key)) })
}

// looksLikeHCLJob tells a job, whole or broken, from a README or a script that quotes one.
func looksLikeHCLJob(file *spec.File) bool {
	if filekind.Is(file.Path, filekind.Terraform, filekind.Other, filekind.YAML) {
		return false
	}
	text := skipComments(file.Text)
	if jobHeader().Match(text) {
		return true
	}
	if !hasJobExtension(file.Path) && !jobPreamble().Match(text) {
		return false
	}
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("job")) && jobHeader().Match(line) {
			return true
		}
	}
	return false
}

func hasJobExtension(path string) bool { return filekind.Of(path) == filekind.Job }

func skipComments(text []byte) []byte {
	for {
		switch text = bytes.TrimSpace(text); {
		case bytes.HasPrefix(text, []byte("#")), bytes.HasPrefix(text, []byte("//")):
			_, text, _ = bytes.Cut(text, []byte("\n"))
		case bytes.HasPrefix(text, []byte("/*")):
			_, text, _ = bytes.Cut(text, []byte("*/"))
		default:
			return text
		}
	}
}

func skipTemplate(file *spec.File, engine string) error {
	return file.Uncompared("a Nomad job template for "+engine, filekind.RenderIt)
}

// templateByName names the engine of a file that is called a template and holds a template's marks.
func templateByName(file *spec.File) string {
	switch {
	case filekind.Of(file.Path) != filekind.Template:
		return ""
	case !goTemplate().Match(file.Text) && terraformTemplate().Match(file.Text):
		return terraform
	case filekind.SplicesAList(file):
		return terraform
	case templateIn(string(file.Text)) == "" && filekind.HasSubstitutions(file):
		return sed
	}
	return templateIn(string(file.Text))
}

func templateIn(text string) string {
	switch {
	case strings.Contains(text, "[[") && goTemplate().MatchString(text):
		return levant
	case strings.ContainsAny(text, "{%") && jinjaTemplate().MatchString(text):
		return jinja
	}
	return ""
}

// templateAt names the engine whose marks caused a fault at an offset. Marks elsewhere say nothing:
// the template blocks of ordinary jobs are full of them.
func templateAt(text []byte, offset int) string {
	offset = min(offset, len(text))
	before, after := text[bytes.LastIndexByte(text[:offset], '\n')+1:offset], text[offset:]
	after, _, _ = bytes.Cut(after, []byte("\n"))
	line := string(before) + string(after)
	switch {
	case bytes.HasPrefix(after, []byte("${")), bytes.HasPrefix(after, []byte("%{")):
		return terraform
	case strings.HasPrefix(strings.Join(strings.Fields(line), ""), "data="):
		return ""
	}
	return templateIn(line)
}

// forReaders reports text such as {{ .Name }}, which is meant for whoever reads the catalog.
func forReaders(text string) bool {
	return strings.Contains(text, "{{") && readersTemplate().MatchString(text)
}

// templateByValues finds the template that parses as a job because all its marks are inside strings.
func templateByValues(job *RawJob, isLiteral func(text string) bool) (engine string) {
	look := func(texts ...string) {
		for _, text := range texts {
			if engine == "" {
				engine = templateIn(text)
			}
		}
	}
	lookAll := func(tags []string, meta map[string]string) {
		for _, text := range slices.AppendSeq(slices.Clone(tags), maps.Values(meta)) {
			if !isLiteral(text) {
				look(text)
			}
		}
	}
	look(job.ID, job.Name, job.Namespace, job.Type)
	for i := range job.TaskGroups {
		group := &job.TaskGroups[i]
		look(group.Name, group.Consul.Namespace)
		group.eachService(func(task *RawTask, s *rawService) {
			if task != nil {
				look(task.Name, task.Consul.Namespace)
			}
			look(s.Name, s.PortLabel, s.Address, s.Provider)
			lookAll(s.Tags, s.Meta)
			lookAll(s.CanaryTags, s.CanaryMeta)
			for _, check := range s.Checks {
				look(check.Name)
			}
			if sidecar := s.Connect.SidecarService; sidecar != nil {
				lookAll(sidecar.Tags, sidecar.Meta)
				for _, upstream := range sidecar.Proxy.Upstreams {
					look(upstream.DestinationName, upstream.Datacenter, upstream.DestinationPeer, upstream.LocalBindAddress)
					lookAll(nil, upstream.Config)
				}
			}
		})
	}
	return engine
}
