package report

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf16"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"consul-auditor/internal/finding"
)

func writeJSON(w io.Writer, r *finding.Result) error {
	out := *r
	out.Schema = finding.Schema
	out.Datacenters, out.Checked, out.Notices = notNull(r.Datacenters), notNull(r.Checked), notNull(r.Notices)
	out.Unchecked, out.Noisiest = notNull(r.Unchecked), notNull(r.Noisiest)
	for _, list := range []*[]finding.Finding{&out.Findings, &out.Waived, &out.Resolved, &out.Dropped, &out.Pending} {
		*list = notNull(slices.Clone(*list))
		for i := range *list {
			(*list)[i].Instances = notNull((*list)[i].Instances)
		}
	}
	return writeIndented(w, &out)
}

// writeIndented writes as it goes, unlike encoding/json, and does not hold a large report several times over.
func writeIndented[T any](w io.Writer, doc *T) error {
	if err := jsonv2.MarshalWrite(terminalSafe{w}, doc, jsonv1.DefaultOptionsV1(), jsontext.WithIndent("  ")); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

func notNull[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

func writeJSONLine(w io.Writer, doc []byte) error {
	_, err := terminalSafe{w}.Write(append(doc, '\n'))
	return err
}

// terminalSafe escapes what JSON allows in a string but a terminal acts on: DEL, C1 controls, bidi overrides.
// Each write must end between two tokens.
type terminalSafe struct{ out io.Writer }

func (w terminalSafe) Write(doc []byte) (int, error) {
	length := len(doc)
	unsafe := func(r rune) bool { return r > '~' && !strconv.IsPrint(r) }
	if bytes.ContainsFunc(doc, unsafe) {
		escaped := make([]byte, 0, len(doc)+64)
		for _, r := range string(doc) {
			if !unsafe(r) {
				escaped = append(escaped, string(r)...)
				continue
			}
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped = fmt.Appendf(escaped, `\u%04x`, unit)
			}
		}
		doc = escaped
	}
	if _, err := w.out.Write(doc); err != nil {
		return 0, err
	}
	return length, nil
}
