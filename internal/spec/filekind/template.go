package filekind

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// RenderIt is the advice for any template.
const RenderIt = "render it and pass the result"

var (
	// action is the opening of a Go, Jinja or ERB template action.
	action = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{\{-?\s*[A-Za-z_.$(]|\{[%#]-?\s|<%[=#-]?\s`) })
	// variable is that of Terraform's templatefile or of envsubst, which Consul itself takes literally.
	variable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{\s*[A-Za-z_]|%\{~?\s*(?:if|for)\s`) })
)

// substitution is a name that sed, Autoconf or envsubst replaces, as in @HOST@, __PORT__ or $PORT. It means that only in a file named as a template.
var substitution = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`@[A-Z][A-Z0-9_]*@|__[A-Z][A-Z0-9_]*?__|%%[A-Z][A-Z0-9_]*%%|\$[A-Z][A-Z0-9_]+`)
})

func hasPlaceholders(text []byte) bool { return action().Match(text) || variable().Match(text) }

// quoted finds strings and comments, in which template syntax cannot be why a file does not parse.
var quoted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|(?m:^\s*(?:#|//).*)`) })

// FailsAsTemplate reports whether a file that does not parse is a template, rather than a broken file with a
// literal "${NAME}" in it.
func FailsAsTemplate(f *spec.File) bool { return hasPlaceholders(unquoted(f)) }

// FailsByAction is FailsAsTemplate for a format to which ${NAME} belongs.
func FailsByAction(f *spec.File) bool { return action().Match(unquoted(f)) }

func unquoted(f *spec.File) []byte {
	return quoted().ReplaceAllFunc(Head(f.Text), func(text []byte) []byte {
		// A string that ends inside an action, as in "{{ key "port" }}", is part of a template.
		if bytes.Count(text, []byte("{{")) > bytes.Count(text, []byte("}}")) {
			return text
		}
		return nil
	})
}

// NamedAsTemplate reports whether the file has a template's extension, and something to fill in.
func NamedAsTemplate(f *spec.File) bool {
	hasMarks := Of(f.Path) == Template && hasPlaceholders(f.Text)
	return hasMarks || HasSubstitutions(f)
}

// HasSubstitutions reports whether the file has a template's extension, and a name such as @HOST@ to replace.
func HasSubstitutions(f *spec.File) bool {
	return Of(f.Path) == Template && substitution().Match(f.Text)
}

// identifying are the fields in which ${NAME} cannot be meant literally.
var identifying = []string{
	"name", "id", "address", "port", "node", "namespace", "partition", "datacenter", "service", "peer", "protocol", "destinationname",
}

// Unrendered reports whether a document that parsed is a template all the same.
func Unrendered(doc *tree.Node) bool {
	found := false
	doc.Walk(func(t *tree.Node) {
		mayHoldMark := strings.ContainsAny(t.Text, "{%") || strings.Contains(t.Key, "{")
		if found || !mayHoldMark {
			return
		}
		found = action().MatchString(t.Text) || action().MatchString(t.Key) ||
			slices.Contains(identifying, configentry.FoldKey(t.Key)) && variable().MatchString(t.Text)
	})
	return found
}
