package report

import (
	"cmp"
	"fmt"
	"html/template"
	"strings"

	"consul-auditor/internal/finding"
)

// card is a finding as a page shows it. One that gets only a line lacks Values and Names.
type card struct {
	*finding.Finding
	Title, Place, Life, By, Spec string
	// Output is that of a failing check. Only a live page has it, as a file would store it.
	Output string
	// Link leads to the finding, ServiceLink to its service's page and History to its history. The last two may be "".
	Link, ServiceLink, History string
	Values                     []row
	Names                      excerpt[string]
	// Data is what a file's script searches. The server's pages have none.
	Data template.HTMLAttr
}

// dataAttribute takes printable text.
func dataAttribute(key, text string) template.HTMLAttr {
	if text == "" {
		return ""
	}
	return template.HTMLAttr(" data-" + key + `="` + template.HTMLEscapeString(text) + `"`)
}

func searchData(f *finding.Finding) template.HTMLAttr {
	data := dataAttribute("name", strings.ToLower(Printable(nameSearched(f))))
	for _, c := range criteria {
		// A line break parts the values, as none can hold one once it is printable.
		values := c.valuesIn(f)
		for at := range values {
			values[at] = Printable(values[at])
		}
		data += dataAttribute(c.key, strings.Join(values, "\n"))
	}
	return data + dataAttribute("text", strings.ToLower(Printable(joinSet(" ", searchTexts(nil, f)...))))
}

// cardMaker lays findings out for one page.
type cardMaker struct {
	namer
	root root
}

func (m cardMaker) brief(f *finding.Finding) card {
	c := card{
		Finding: f, Title: f.Subject(), Place: m.place(f.Scope), Life: m.life(f), By: writerName(f.Writer), Spec: f.Source.String(),
		Link: m.root.finding(f.ID), ServiceLink: m.root.service(f.Service),
	}
	if m.root != inFile {
		c.Output = fmt.Sprintf("%.300s", f.CheckOutput)
	}
	if m.root == inFile {
		c.Data = searchData(f)
	} else if f.Status == finding.StatusPending {
		c.Link = cmp.Or(c.ServiceLink, "#pending") // It has no page until it opens.
	}
	return c
}

// briefs gives the first findings a line each.
func (m cardMaker) briefs(findings []*finding.Finding, limit int) excerpt[card] {
	first, others := head(findings, limit)
	cards := make([]card, len(first))
	for i, f := range first {
		cards[i] = m.brief(f)
		if m.root == inFile {
			cards[i].Data += dataAttribute("details", detailsOf(f))
		}
	}
	return excerpt[card]{cards, others}
}

func (m cardMaker) full(f *finding.Finding, lim limits, instances int) card {
	c := m.brief(f)
	c.Values = lim.values(f)
	c.Names.Items, c.Names.Others = instanceNames(f, instances)
	return c
}

// detailsOf is what a one-line finding shows in a file when a link leads to it.
func detailsOf(f *finding.Finding) string {
	var lines []string
	for _, r := range tight.values(f) {
		lines = append(lines, r.Label+" "+r.Value.render(false))
	}
	lines = append(lines, Printable(enumerate(instanceNames(f, 3))))
	return joinEmoji(joinSet("\n", lines...))
}
