package report

import (
	"io"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/snapshot"
)

// changesShown is how many of a service's changes are listed without Verbose.
const changesShown = 10

// WriteDifference writes the changes that lead from one catalog to another: as lines of JSON or, in any other format, in groups.
func WriteDifference(w io.Writer, f Format, d *snapshot.Difference, o Options) error {
	var datacenters []string
	for _, g := range d.Groups {
		datacenters = append(datacenters, g.Changes[0].Datacenter)
	}
	slices.Sort(datacenters)
	names := namer{manyDatacenters: !d.Across && len(slices.Compact(datacenters)) > 1}
	for at := range d.Groups {
		if err := writeGroup(w, f, &d.Groups[at], terminal{o.block(), names, o}); err != nil {
			return err
		}
	}
	return nil
}

func writeGroup(w io.Writer, f Format, g *snapshot.Group, t terminal) error {
	if f == JSON {
		for _, c := range g.Changes {
			if err := WriteChange(w, f, c, t.Options); err != nil {
				return err
			}
		}
		return nil
	}
	first := &g.Changes[0]
	about := *first
	if about.ID != "" {
		about.Node = ""
	}
	t.unwrapped("", prose(strong, t.placed(changeSubject(&about), first.Scope)+":").then(plain, g.Summary))
	t.fields(g.Fields, t.limits())
	if first.ID == "" {
		t.changeDetails(first, t.limits())
	} else {
		t.instanceChanges(g)
	}
	_, err := io.WriteString(w, t.String()+"\n")
	return err
}

func (t terminal) instanceChanges(g *snapshot.Group) {
	listed := 0
	for at := range g.Changes {
		c := &g.Changes[at]
		cameOrWent := c.Type == catalog.Registered || c.Type == catalog.Deregistered
		if g.Replaced && !t.Verbose && cameOrWent {
			continue
		}
		listed++
		if listed <= t.upTo(changesShown) {
			t.unwrapped("  ", typeLine(string(c.Type), changeTone(c.Type)).then(plain, changeTarget(c)).then(plain, changeNote(c)))
			t.changeDetails(c, t.limits())
		}
	}
	if others := listed - t.upTo(changesShown); others > 0 {
		t.labelled("  ", prose(faint, phrase.Number(others)+" more. --verbose shows all."))
	}
}
