package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf16"

	"consul-auditor/internal/finding"
)

func writeJSON(w io.Writer, r *finding.Result) error {
	out := *r
	out.Schema = finding.Schema
	out.Datacenters, out.Checked, out.Notices = notNull(r.Datacenters), notNull(r.Checked), notNull(r.Notices)
	out.Unchecked, out.Noisiest = notNull(r.Unchecked), notNull(r.Noisiest)
	for _, list := range []*[]finding.Finding{&out.Findings, &out.Waived, &out.Resolved, &out.Dropped} {
		*list = notNull(slices.Clone(*list))
		for i := range *list {
			(*list)[i].Instances = notNull((*list)[i].Instances)
		}
	}
	doc, err := json.MarshalIndent(&out, "", "  ")
	if err != nil {
		return err
	}
	return writeJSONLine(w, doc)
}

func notNull[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// writeJSONLine also escapes what JSON allows in a string but a terminal acts on: DEL, C1 controls, bidi overrides.
func writeJSONLine(w io.Writer, doc []byte) error {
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
	_, err := w.Write(append(doc, '\n'))
	return err
}
