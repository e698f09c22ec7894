// Package inventory prints what was understood of some specs.
package inventory

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/spec"
)

// maxSkippedListed keeps a repository's other files from burying its specs.
const maxSkippedListed = 50

type declared struct {
	Kind   string         `json:"kind,omitempty"`
	Name   string         `json:"name"`
	Source finding.Source `json:"source"`
}

// inventory is what validate prints. Its lists are never null.
type inventory struct {
	Services []declared          `json:"services"`
	Entries  []declared          `json:"config_entries"`
	Nodes    []declared          `json:"nodes"`
	Skipped  []spec.Skipped      `json:"skipped"`
	Unknown  []finding.Unchecked `json:"unchecked"`
	Errors   []*spec.Error       `json:"errors"`
	Routes   []Route             `json:"routes"`
}

// Write says what was understood of some specs, and of the routes.
func Write(w io.Writer, format report.Format, set *spec.Set, verbose bool, routing ...Route) error {
	list := inventory{
		[]declared{}, []declared{}, []declared{},
		append([]spec.Skipped{}, set.Skipped...), append([]finding.Unchecked{}, set.Unchecked...), append([]*spec.Error{}, set.Errors...),
		append([]Route{}, routing...),
	}
	for _, u := range set.Uncompared {
		// A whole file is among the skipped.
		if u.Source.Line > 0 {
			list.Unknown = append(list.Unknown, finding.Unchecked{What: u.Source.String(), Why: u.Why()})
		}
	}
	// What looks like a spec comes first, so that the limit does not cut it off.
	rank := map[string]int{}
	for _, u := range set.Uncompared {
		rank[u.Source.File] = -1
	}
	slices.SortStableFunc(list.Skipped, func(a, b spec.Skipped) int { return rank[a.File] - rank[b.File] })
	for _, s := range set.Services {
		list.Services = append(list.Services, declared{"", s.Name.String(), s.Source})
	}
	for _, e := range set.Entries {
		list.Entries = append(list.Entries, declared{e.Kind, e.Name, e.Source})
	}
	for _, n := range set.Nodes {
		list.Nodes = append(list.Nodes, declared{"", n.Name, n.Source})
	}
	if format == report.JSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(list)
	}

	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for at, items := range [][]declared{list.Services, list.Entries, list.Nodes} {
		for _, item := range items {
			kind := cmp.Or(item.Kind, []string{"service", "", "node"}[at])
			fmt.Fprintf(out, "%s\t%s\t%s\n", report.Printable(kind), report.Printable(item.Name), report.Printable(item.Source.String()))
		}
	}
	var notes strings.Builder
	for at, s := range list.Skipped {
		if at == maxSkippedListed && !verbose {
			fmt.Fprintf(&notes, "skipped %d more files; --verbose lists them\n", len(list.Skipped)-at)
			break
		}
		fmt.Fprintf(&notes, "skipped %s\n", report.Printable(s.Error()))
	}
	for _, u := range list.Unknown {
		fmt.Fprintf(&notes, "unchecked %s\n", report.Printable(u.What+": "+u.Why))
	}
	writeRouting(&notes, routing)
	fmt.Fprintf(out, "%sSpec files: %d. Services: %d. Config entries: %d. Nodes: %d. Skipped: %d. Errors: %d.\n", &notes,
		len(set.Files), len(list.Services), len(list.Entries), len(list.Nodes), len(list.Skipped), len(list.Errors))
	return out.Flush()
}
