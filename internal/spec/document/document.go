// Package document holds what the readers of Terraform's, Consul's and Kubernetes' files share: turning text
// into trees that know their lines, and turning parts of those trees into expectations.
package document

import (
	"bytes"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// Extension gives the file's last extension in lower case, with its dot.
func Extension(f *spec.File) string { return strings.ToLower(filepath.Ext(f.Path)) }

// LooksLikeJSON reports whether the text starts as a JSON object or list does.
func LooksLikeJSON(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && (text[0] == '{' || text[0] == '[')
}

// Skip passes a file over.
func Skip(f *spec.File, why string) *spec.Skipped { return &spec.Skipped{File: f.Path, Why: why} }

// Fault turns a parser's error into one that names the file.
func Fault(f *spec.File, err error) *spec.Error {
	if at, ok := errors.AsType[*tree.Error](err); ok {
		return f.Errorf(at.Line, "%s", at.Message)
	}
	return f.Errorf(0, "%v", err)
}

var (
	leftoverExtensions = []string{
		".bak", ".backup", ".old", ".orig", ".rej", ".disabled", ".example", ".sample", ".dist",
		".rpmnew", ".rpmsave", ".dpkg-old", ".dpkg-dist",
	}
	templateExtensions = []string{".tpl", ".tmpl", ".tftpl", ".gotmpl", ".ctmpl", ".template", ".j2", ".jinja", ".jinja2", ".erb", ".epp"}
)

// Leftover returns a *spec.Skipped for a backup or an example in a folder, which says what is no longer, or
// never was, registered. For any other file it returns nil.
func Leftover(f *spec.File) error {
	if f.Named || !slices.Contains(leftoverExtensions, Extension(f)) && !strings.HasSuffix(f.Path, "~") {
		return nil
	}
	return Skip(f, "a backup or an example, by its name; name it outright to audit it")
}

var (
	// action is the opening of a Go, Jinja or ERB template action.
	action = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{\{-?\s*[A-Za-z_.$(]|\{%-?\s|<%[=-]?\s`) })
	// variable is that of Terraform's templatefile or of envsubst, which Consul itself takes literally.
	variable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{\s*[A-Za-z_]|%\{~?\s*(?:if|for)\s`) })
)

func hasPlaceholders(text []byte) bool { return action().Match(text) || variable().Match(text) }

// quoted finds strings and comments, in which template syntax cannot be why a file does not parse.
var quoted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|(?m:^\s*(?:#|//).*)`) })

// FailsAsTemplate reports whether a file that does not parse is a template, rather than a broken file with a
// literal "${NAME}" in it.
func FailsAsTemplate(f *spec.File) bool {
	return hasPlaceholders(quoted().ReplaceAllFunc(f.Text, func(text []byte) []byte {
		// A string that ends inside an action, as in "{{ key "port" }}", is part of a template.
		if bytes.Count(text, []byte("{{")) > bytes.Count(text, []byte("}}")) {
			return text
		}
		return nil
	}))
}

// NamedAsTemplate reports whether the file has a template's extension, and something to fill in.
func NamedAsTemplate(f *spec.File) bool {
	return slices.Contains(templateExtensions, Extension(f)) && hasPlaceholders(f.Text)
}

// identifying are the fields in which ${NAME} cannot be meant literally.
var identifying = []string{"name", "id", "address", "port", "node", "namespace", "partition", "datacenter", "service", "peer", "protocol", "destinationname"}

// Unrendered reports whether a document that parsed is a template all the same.
func Unrendered(doc *tree.Node) bool {
	found := false
	doc.Walk(func(t *tree.Node) {
		if found || !strings.ContainsAny(t.Text, "{%") && !strings.Contains(t.Key, "{") {
			return
		}
		found = action().MatchString(t.Text) || action().MatchString(t.Key) ||
			slices.Contains(identifying, configentry.FoldKey(t.Key)) && variable().MatchString(t.Text)
	})
	return found
}
