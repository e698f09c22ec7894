// Package consulfile reads Consul's own files: agent service definitions and config entries, in HCL 1 or JSON.
package consulfile

import (
	"bytes"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

// agentKeys are top-level keys that tell a Consul agent's configuration from other programs'.
var agentKeys = []string{
	"node_name", "retry_join", "bootstrap_expect", "client_addr", "ui_config", "primary_datacenter", "auto_config",
	"auto_encrypt", "config_entries", "enable_central_service_config", "enable_local_script_checks", "enable_script_checks",
}

// commonKeys may stand beside a service in an agent's configuration, but other programs have them too.
var commonKeys = []string{
	"check", "checks", "datacenter", "data_dir", "server", "bind_addr", "advertise_addr", "addresses", "ports", "log_level", "acl", "connect",
	"encrypt", "tls", "telemetry", "ui", "node_meta", "partition", "domain", "dns_config", "recursors", "watches", "start_join",
	"leave_on_terminate", "enable_syslog", "disable_update_check", "limits", "performance",
}

// foreignKeys are top-level keys of other files that have a "service": Consul-Terraform-Sync's configuration,
// a catalog registration, a Compose file, a manifest, a package.json.
var foreignKeys = []string{"task", "driver", "node", "version", "apiVersion", "image", "provider"}

// Read is a spec.Reader.
func Read(f *spec.File) (*spec.Set, error) {
	if !mayBeOurs(f.Text) {
		return nil, spec.ErrOtherKind
	}
	doc, ours, err := parse(f)
	if !ours {
		return nil, spec.ErrOtherKind
	}
	if err := document.Leftover(f); err != nil {
		return nil, err
	}
	parts := findParts(doc)
	switch {
	case document.NamedAsTemplate(f), err != nil && document.FailsAsTemplate(f),
		err == nil && slices.ContainsFunc(slices.Concat(parts.services, parts.entries), document.Unrendered):
		return nil, document.Skip(f, "a template of a Consul file; render it and pass the result")
	case err != nil:
		return nil, document.Fault(f, err)
	}

	r := reader{document.NewBuilder(f, spec.ConsulFile)}
	r.block(doc.Get("service"))
	for _, def := range parts.services {
		r.service(def, doc)
	}
	for _, entry := range parts.entries {
		r.entry(entry)
	}
	return r.Result("a Consul agent configuration that defines no service")
}

type reader struct{ *document.Builder }

// mayBeOurs spares most files the parser.
func mayBeOurs(text []byte) bool {
	text = bytes.ToLower(text)
	holds := func(word string) bool { return bytes.Contains(text, []byte(word)) }
	return holds("service") || holds("kind") || slices.ContainsFunc(agentKeys, holds)
}

// opening and jsonOpening find how one of Consul's files declares itself: in HCL, at the left margin.
var opening = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?im)^"?(?:services?"?\s*(?:=\s*)?[{\[]|kind"?\s*=\s*"(?:` + strings.Join(configentry.KindNames(), "|") + `)")`)
})

var jsonOpening = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)["']services?["']\s*:[\s\[]*\{\s*["']?(?:name|id)\b|["']kind["']\s*:\s*["'](?:` + strings.Join(configentry.KindNames(), "|") + `)["']`)
})

// parse reports whether the file is one of Consul's, even if it is broken.
func parse(f *spec.File) (doc *tree.Node, ours bool, err error) {
	if document.LooksLikeJSON(f.Text) || document.Extension(f) == ".json" {
		doc, err = tree.ParseJSON(f.Text)
	} else {
		doc, err = parseHCL(f.Text)
	}
	if ours = isOurs(doc); ours || err == nil || isForeign(doc) {
		return doc, ours, err
	}
	// The fault came before anything that tells the file's kind. Scripts and manuals quote definitions, and are none.
	name := strings.ToLower(filepath.Base(f.Path))
	mayBeSpec := f.Named || strings.Contains(name, ".hcl") || strings.Contains(name, ".json") || document.NamedAsTemplate(f)
	return doc, mayBeSpec && (opening().Match(f.Text) || !strings.Contains(name, ".hcl") && jsonOpening().Match(f.Text)), err
}

type parts struct{ services, entries []*tree.Node }

func findParts(doc *tree.Node) parts {
	if docs := blocks(doc); len(docs) > 0 && isEntry(docs[0]) {
		return parts{entries: docs}
	}
	var bootstrap []*tree.Node
	for _, section := range blocks(doc.Get("config_entries")) {
		bootstrap = append(bootstrap, blocks(section.Get("bootstrap"))...)
	}
	// In this order, as an agent loads them.
	return parts{services: slices.Concat(blocks(doc.Get("services")), blocks(doc.Get("service"))), entries: bootstrap}
}

func isForeign(doc *tree.Node) bool {
	return slices.ContainsFunc(foreignKeys, func(key string) bool { return doc.Get(key) != nil })
}

func isOurs(doc *tree.Node) bool {
	has := func(key string) bool { return doc.Get(key) != nil }
	parts := findParts(doc)
	switch {
	case len(parts.entries) > 0 || slices.ContainsFunc(agentKeys, has):
		return true
	case isForeign(doc):
		return false
	}
	otherKey := func(field *tree.Node) bool { return !strings.HasPrefix(strings.ToLower(field.Key), "service") }
	return slices.ContainsFunc(parts.services, isDefinition) && (!slices.ContainsFunc(doc.Items, otherKey) || slices.ContainsFunc(commonKeys, has))
}

// isDefinition reports whether an object is more like a service definition than like any other "service".
func isDefinition(def *tree.Node) bool {
	balance := 0
	for _, field := range def.Children() {
		if slices.Contains(foldedServiceKeys(), configentry.FoldKey(field.Key)) {
			balance++
		} else {
			balance--
		}
	}
	if def.Get("name").IsScalar() {
		return balance >= 0
	}
	return balance > 0 && balance == len(def.Items) && def.Get("name") == nil
}

// isEntry also takes a misspelt kind, so that it is reported. A registration has a kind too, and a port.
func isEntry(doc *tree.Node) bool {
	kind := strings.ToLower(doc.Get("kind").String())
	return doc.Get("apiVersion") == nil && doc.Get("port") == nil &&
		(configentry.KindNamed(kind).Name != "" || strings.HasPrefix(kind, "service-") || strings.HasPrefix(kind, "proxy-"))
}

func (r reader) entry(doc *tree.Node) {
	if e := r.AddEntry(doc); e.Kind != "" && configentry.KindNamed(e.Kind).Name == "" {
		r.Failf(doc.Get("kind"), "%q is no kind of config entry; the kinds are %s", e.Kind, strings.Join(configentry.KindNames(), ", "))
	}
}
