// Package document holds what the readers of Terraform's, Consul's and Kubernetes' files share: turning text
// into trees that know their lines, and turning parts of those trees into expectations.
package document

import (
	"bytes"
	"errors"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// LooksLikeJSON reports whether the text starts as a JSON object or list does.
func LooksLikeJSON(text []byte) bool {
	text = bytes.TrimSpace(text)
	return bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
}

// Fault turns a parser's error into one that names the file.
func Fault(f *spec.File, err error) *spec.Error {
	if at, ok := errors.AsType[*tree.Error](err); ok {
		return f.Errorf(at.Line, "%s", at.Message)
	}
	return f.Errorf(0, "%v", err)
}
