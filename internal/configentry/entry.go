// Package configentry normalises and compares Consul's config entries.
package configentry

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// Parse normalises a config entry given as JSON, by Consul or by a spec. Parts of the scope
// that the document does not name stay empty.
func Parse(doc []byte) (*catalog.Entry, error) {
	parsed, err := tree.ParseJSON(doc)
	if err != nil {
		return nil, err
	}
	return New(parsed)
}

// New is Parse for a document that is already parsed, which it leaves as it is.
func New(doc *tree.Node) (*catalog.Entry, error) {
	if !doc.Is(tree.Object) {
		return nil, errors.New("a config entry must be an object")
	}
	e := &catalog.Entry{}
	body := tree.Node{Kind: tree.Object, Items: make([]*tree.Node, 0, len(doc.Items))}
	for _, field := range doc.Items {
		switch FoldKey(field.Key) {
		case "kind":
			e.Kind = strings.ToLower(field.Text)
		case "name":
			e.Name = strings.ToLower(field.Text)
			if e.Name != field.Text {
				e.WrittenName = field.Text
			}
		case "namespace":
			e.Namespace = field.Text
		case "partition":
			e.Partition = field.Text
		case "createindex":
			e.Create, _ = strconv.ParseUint(field.Text, 10, 64)
		case "modifyindex":
			e.Modify, _ = strconv.ParseUint(field.Text, 10, 64)
		case "status":
			e.Rejections = rejectionsIn(field)
		case "hash":
		default:
			body.Items = append(body.Items, field)
		}
	}
	e.Name = cmp.Or(e.Name, KindNamed(e.Kind).FixedName)
	switch {
	case e.Kind == "":
		return nil, errors.New("the config entry has no Kind")
	case e.Name == "":
		return nil, errors.New("the config entry has no Name")
	}
	normal := normaliser{kind: e.Kind}.object(&body, "")
	e.Body, e.Writer = normal.JSON(), entryWriter(normal.Get("Meta"))
	return e, nil
}

func entryWriter(meta *tree.Node) catalog.Writer {
	source := meta.Get("external-source").String()
	if source == "kubernetes" {
		return catalog.WriterK8s
	}
	return cmp.Or(catalog.Writer(source), catalog.WriterUnknown)
}
