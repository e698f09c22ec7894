package report

import (
	"io"
	"maps"
	"net"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/snapshot"
)

// pendingShown is how many of the changes that may have happened are listed without Verbose.
const pendingShown = 20

// WriteCatalog writes a catalog: as a snapshot in JSON or, in any other format, as text.
func WriteCatalog(w io.Writer, f Format, c *snapshot.Catalog, o Options) error {
	if f == JSON {
		// The file is read by programs, and by diff tools line by line, so its order is fixed.
		options := jsonv2.JoinOptions(jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), jsonv2.Deterministic(true))
		if err := jsonv2.MarshalWrite(terminalSafe{w}, c.File(), options); err != nil {
			return err
		}
		_, err := io.WriteString(w, "\n")
		return err
	}
	t := terminal{o.block(), namer{manyDatacenters: len(c.Datacenters()) > 1}, o}
	summary := finding.Summary{Services: len(c.Services), Nodes: len(c.Nodes), ConfigEntries: len(c.Entries)}
	for _, instances := range c.Services {
		summary.Instances += len(instances)
	}
	t.add(prose(strong, "Catalog of "+joinSet(" in ", c.Service, enumerate(head(c.Datacenters(), 8)))+",").then(plain, stamp(c.Time)))
	t.add(prose(faint, extent(summary)))
	for _, key := range slices.SortedFunc(maps.Keys(c.Services), catalog.ServiceKey.Compare) {
		t.service(c, key)
	}
	t.nodes(c)
	for _, key := range slices.SortedFunc(maps.Keys(c.Entries), catalog.EntryKey.Compare) {
		t.blank()
		t.add(prose(strong, t.placed(key.Kind+"/"+key.Name, key.Scope)))
		t.labelled(logIndent, unlimited.body(c.Entries[key].Body))
	}
	t.doubts(c.Doubts)
	t.pending(c.Pending)
	_, err := io.WriteString(w, t.String()+"\n")
	return err
}

func (t terminal) service(c *snapshot.Catalog, key catalog.ServiceKey) {
	instances := c.Services[key]
	t.blank()
	t.add(prose(strong, t.placed(key.Name, key.Scope)).then(faint, phrase.Count(len(instances), "instance")))
	first := instances[0]
	alike := !slices.ContainsFunc(instances, func(i *catalog.Instance) bool {
		return !slices.Equal(i.Tags, first.Tags) || !maps.Equal(i.Meta, first.Meta)
	})
	if alike {
		t.labels("  ", first.Tags, first.Meta, unlimited)
	}
	for _, i := range instances {
		holds := i.Holds()
		// Consul hands out the node's address for an instance that has none.
		if node := c.Nodes[i.NodeKey()]; holds.Address == "" && node != nil {
			holds.Address = node.Address
		}
		t.unwrapped("  ", statusLine(c.Health(i)).then(plain, instanceName(i.ID, i.Node)).then(faint, endpoint(holds)))
		if !alike {
			t.labels(logIndent, i.Tags, i.Meta, unlimited)
		}
		if upstreams := i.UpstreamNames(); len(upstreams) > 0 {
			t.labelled(logIndent+"upstreams: ", unlimited.value(catalog.List(upstreams)))
		}
	}
}

func (t terminal) nodes(c *snapshot.Catalog) {
	if len(c.Nodes) == 0 {
		return
	}
	t.blank()
	t.add(prose(strong, "Nodes"))
	for _, key := range slices.SortedFunc(maps.Keys(c.Nodes), catalog.NodeKey.Compare) {
		node := c.Nodes[key]
		t.unwrapped("  ", statusLine(node.Health()).then(plain, t.placed(key.Name, key.Scope())).then(faint, node.Address))
		t.labels(logIndent, nil, node.Meta, unlimited)
	}
}

func statusLine(h catalog.Health) line {
	tone := map[catalog.Health]style{catalog.Passing: good, catalog.Warning: doubt, catalog.Critical: bad, catalog.Maintenance: note}[h]
	return line{{Printable(string(h)), tone}, {strings.Repeat(" ", max(0, len(catalog.Critical)-len(h))), plain}}
}

func (t terminal) doubts(doubts []snapshot.Doubt) {
	if len(doubts) > 0 {
		t.blank()
	}
	for _, d := range doubts {
		t.aside(doubt, "Uncertain", d.String())
	}
}

func (t terminal) pending(changes []catalog.Change) {
	if len(changes) == 0 {
		return
	}
	t.add(prose(doubt, "The next read found these changes, which may have happened by then:"))
	first, others := head(changes, t.upTo(pendingShown))
	for at := range first {
		t.change(&first[at], t.limits())
	}
	if others > 0 {
		t.add(prose(faint, phrase.Number(others)+" more. --verbose shows more."))
	}
}

// unwrapped adds a line that grep must find whole.
func (b *block) unwrapped(indent string, l line) { b.lines = append(b.lines, indent+l.render(b.color)) }

func endpoint(h *catalog.Holds) string {
	if h.Port.Text == "" || h.Port.Text == "0" {
		return h.Address
	}
	if h.Address == "" {
		return "port " + h.Port.Text
	}
	return net.JoinHostPort(h.Address, h.Port.Text)
}

// holds writes what an instance or a config entry holds.
func (b *block) holds(indent string, h *catalog.Holds, lim limits) {
	if len(h.Body) > 0 {
		b.labelled(indent, lim.body(h.Body))
	}
	if at := endpoint(h); at != "" {
		b.labelled(indent+"at: ", prose(plain, at))
	}
	b.labels(indent, h.Tags, h.Meta, lim)
}

func (b *block) labels(indent string, tags []string, meta map[string]string, lim limits) {
	if len(tags) > 0 {
		b.labelled(indent+"tags: ", lim.value(catalog.List(tags)))
	}
	keys, others := head(slices.Sorted(maps.Keys(meta)), lim.items)
	var pairs line
	for _, key := range keys {
		pairs = slices.Concat(pairs, line{space(), {Printable(key) + "=", plain}}, lim.quoted(meta[key], plain))
	}
	if others > 0 {
		pairs = pairs.then(faint, "and "+phrase.Number(others)+" more")
	}
	if len(pairs) > 0 {
		b.labelled(indent+"meta: ", pairs[1:])
	}
}

// body lays out a config entry as JSON that wraps between its fields.
func (lim limits) body(body []byte) line {
	value := jsontext.Value(slices.Clone(body))
	_ = value.Format(jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true)) // What is not valid stays as it is.
	// An entry says more than a tag does.
	text, others := head([]rune(string(value)), max(lim.chars, roomy.chars))
	l := prose(plain, string(text))
	if others > 0 {
		l = append(l, span{"…(" + phrase.Number(others) + " more)", faint})
	}
	return l
}
