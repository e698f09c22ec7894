package load

import (
	"bytes"
	"errors"
	"regexp"
	"sync"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
)

// foreignDeclaration is a way in which a YAML file has another tool register services.
type foreignDeclaration struct {
	// word spares most files the pattern.
	word         string
	pattern      *regexp.Regexp
	what, advice string
}

const writeASpec = "name its services in a spec file, as auditor init writes one"

var foreignDeclarations = sync.OnceValue(func() []foreignDeclaration {
	return []foreignDeclaration{
		{"consul_", regexp.MustCompile(`(?m)^\s*consul_\w*services?\w*\s*:\s*(?:#.*)?(?:\n\s*-|\n\s+\w+:|\[\s*\{)`), "Ansible variables that declare services", writeASpec},
		{"consul", regexp.MustCompile(`(?m)^[\s-]*(?:community\.general\.consul(?:_agent_service)?|consul_agent_service)\s*:`), "an Ansible task that registers a service", writeASpec},
		{"SERVICE_", regexp.MustCompile(`(?m)^[ \t-]*["']?SERVICE_(?:\d+_(?:NAME|TAGS|CHECK)|TAGS|CHECK_|NAME["']?\s*[=:])`), "Compose labels that Registrator registers", writeASpec},
		{
			"consul.hashicorp.com/", regexp.MustCompile(`consul\.hashicorp\.com/(?:(?:connect-inject|service-sync)["']?\s*:\s*["']?true|(?:connect-service|service-name)["']?\s*:)`),
			"a workload that consul-k8s registers by its annotations", "audit the live cluster with --kubernetes",
		},
	}
})

// declaredOtherwise names what in a file declares services in a way that no reader compares, or gives nil.
func declaredOtherwise(f *spec.File) *spec.Uncompared {
	// Ansible's group_vars often have no extension.
	if !filekind.Is(f.Path, filekind.YAML, filekind.JSON, filekind.Template, filekind.Unknown) {
		return nil
	}
	for _, d := range foreignDeclarations() {
		if !bytes.Contains(f.Text, []byte(d.word)) {
			continue
		}
		if at := d.pattern.FindIndex(f.Text); at != nil {
			start := at[1] - len(bytes.TrimLeft(f.Text[at[0]:at[1]], " \t\n"))
			return &spec.Uncompared{Source: f.At(1 + bytes.Count(f.Text[:start], []byte("\n"))), What: d.what, Advice: d.advice}
		}
	}
	return nil
}

// noteForeign adds that to what the readers made of a file.
func noteForeign(f *spec.File, set *spec.Set, err error) (*spec.Set, error) {
	skipped, isSkipped := errors.AsType[*spec.Skipped](err)
	wasUnderstood := isSkipped && skipped.Deliberate
	declaresNothing := wasUnderstood || errors.Is(err, spec.ErrOtherKind)
	isManifest := err == nil && bytes.Contains(f.Text, []byte("apiVersion"))
	if !declaresNothing && !isManifest {
		return set, err
	}
	switch foreign := declaredOtherwise(f); {
	case foreign == nil:
	case isManifest:
		set.Uncompared = append(set.Uncompared, *foreign)
	default:
		return nil, foreign
	}
	return set, err
}
