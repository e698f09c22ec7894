package kubernetes

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// encoding finds the objects in the answers to lists and watches, without decoding them.
type encoding interface {
	mediaType() string
	page(body []byte) (page, error)
	// events gives a function that reads the next event of a watch, or io.EOF at its end.
	events(stream io.Reader) func() (event, error)
}

type object struct {
	namespace, name, version string
	body                     []byte
}

func (o object) key() string { return o.namespace + "/" + o.name }

type page struct {
	objects []object
	// next continues the list, and is empty on its last page.
	version, next string
}

type event struct {
	kind string
	object
}

// protobuf is for the kinds that are built in. Pods take the API server several times as long to write as JSON.
type protobuf struct{}

// maxEventSize is well above that of the largest object that etcd stores.
const maxEventSize = 16 << 20

func (protobuf) mediaType() string { return "application/vnd.kubernetes.protobuf" }

// unwrap takes a message out of its envelope. It gives nothing for any other text.
func unwrap(body []byte) message {
	envelope, isEnvelope := bytes.CutPrefix(body, []byte("k8s\x00"))
	if !isEnvelope {
		return nil
	}
	return message(envelope).get(envelopeRaw)
}

func objectOf(m message) object {
	meta := m.get(objectMeta)
	return object{namespace: meta.text(metaNamespace), name: meta.text(metaName), version: meta.text(metaVersion), body: m}
}

func (protobuf) page(body []byte) (page, error) {
	list := unwrap(body)
	p := page{version: list.text(listMeta, listVersion), next: list.text(listMeta, listContinue)}
	for item := range list.all(listItems) {
		p.objects = append(p.objects, objectOf(item))
	}
	return p, nil
}

func (protobuf) events(stream io.Reader) func() (event, error) {
	return func() (event, error) {
		var size uint32
		if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
			return event{}, err
		}
		if size > maxEventSize {
			return event{}, errNotKubernetes
		}
		frame := make(message, size)
		if _, err := io.ReadFull(stream, frame); err != nil {
			return event{}, err
		}
		return event{frame.text(eventType), objectOf(unwrap(frame.get(eventObject, extensionRaw)))}, nil
	}
}

// plainJSON is for custom resources, which come in no other encoding.
type plainJSON struct{}

type jsonMetadata struct {
	Namespace       string `json:"namespace"`
	Name            string `json:"name"`
	ResourceVersion string `json:"resourceVersion"`
	Continue        string `json:"continue"`
}

func (plainJSON) mediaType() string { return "application/json" }

// UnmarshalJSON keeps the text of the object, and decodes only what names it.
func (o *object) UnmarshalJSON(text []byte) error {
	var named struct {
		Metadata jsonMetadata `json:"metadata"`
	}
	err := json.Unmarshal(text, &named)
	meta := named.Metadata
	*o = object{namespace: meta.Namespace, name: meta.Name, version: meta.ResourceVersion, body: bytes.Clone(text)}
	return err
}

func (plainJSON) page(body []byte) (page, error) {
	var list struct {
		Metadata jsonMetadata `json:"metadata"`
		Items    []object     `json:"items"`
	}
	err := json.Unmarshal(body, &list)
	return page{objects: list.Items, version: list.Metadata.ResourceVersion, next: list.Metadata.Continue}, err
}

func (plainJSON) events(stream io.Reader) func() (event, error) {
	decoder := jsontext.NewDecoder(stream)
	return func() (event, error) {
		text, err := decoder.ReadValue()
		if err != nil {
			return event{}, err
		}
		var e struct {
			Type   string `json:"type"`
			Object object `json:"object"`
		}
		err = json.Unmarshal(text, &e)
		return event{e.Type, e.Object}, err
	}
}
