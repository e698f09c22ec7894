package nomad

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"consul-auditor/internal/spec"
)

// readJSON reads a bare job, or one wrapped as by "nomad job run -output" and "nomad job inspect".
func readJSON(file *spec.File, _ *spec.Set) ([]*rawJob, error) {
	var outer struct{ Job, ID, TaskGroups json.RawMessage }
	if err := json.Unmarshal(file.Text, &outer); err != nil {
		return nil, jsonFault(file, err)
	}
	job, prefix := &rawJob{}, ""
	var err error
	switch {
	// A deployment has TaskGroups too, as a map, and an allocation has a Job beside its own ID.
	case bytes.HasPrefix(outer.TaskGroups, []byte("[")):
		err = json.Unmarshal(file.Text, job)
	case bytes.HasPrefix(outer.Job, []byte("{")) && outer.ID == nil:
		prefix, err = ".job", json.Unmarshal(file.Text, &struct{ Job *rawJob }{job})
	}
	switch {
	case job.TaskGroups == nil:
		return nil, spec.ErrOtherKind
	case err != nil:
		return nil, jsonFault(file, err)
	}
	lines := jsonLines{decoder: json.NewDecoder(bytes.NewReader(file.Text)), text: file.Text, line: 1, found: map[string]place{}}
	lines.walk("")
	lines.locate(job, prefix)
	if job.ID = cmp.Or(job.ID, job.Name); job.ID == "" {
		return nil, file.Errorf(job.line, "the job has no ID")
	}
	return []*rawJob{job}, nil
}

func jsonFault(file *spec.File, err error) error {
	offset, message := 0, err.Error()
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = int(syntax.Offset)
	} else if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind, _, _ := strings.Cut(mismatch.Value, " ")
		offset, message = int(mismatch.Offset), fmt.Sprintf("%s cannot be a JSON %s", mismatch.Field, kind)
	}
	return faultAt(file, max(offset-1, 0), message)
}

// jsonLines notes where the objects on the way to a service start, by lower-case path, and where their keys are.
type jsonLines struct {
	decoder      *json.Decoder
	text         []byte
	offset, line int
	found        map[string]place
}

func (l *jsonLines) now() int {
	offset := int(l.decoder.InputOffset())
	l.line += bytes.Count(l.text[l.offset:offset], []byte("\n"))
	l.offset = offset
	return l.line
}

// walk reads one value of a text that is known to be valid.
func (l *jsonLines) walk(path string) {
	const deepest = 10
	if strings.Count(path, ".") > deepest {
		l.skip()
		return
	}
	switch token, _ := l.decoder.Token(); token {
	case json.Delim('['):
		for i := 0; l.decoder.More(); i++ {
			l.walk(path + "." + strconv.Itoa(i))
		}
	case json.Delim('{'):
		at := place{line: l.now(), lines: map[string]int{}}
		l.found[path] = at
		for l.decoder.More() {
			token, _ := l.decoder.Token()
			key, _ := token.(string)
			if strings.HasSuffix(path, ".meta") {
				at.lines[key] = l.now()
				l.skip()
				continue
			}
			switch key = strings.ToLower(key); key {
			case "job", "taskgroups", "tasks", "services", "connect", "sidecarservice", "meta":
				l.walk(path + "." + key)
			default:
				at.lines[key] = l.now()
				l.skip()
			}
		}
	default:
		return
	}
	_, _ = l.decoder.Token()
}

func (l *jsonLines) skip() { _ = l.decoder.Decode(&json.RawMessage{}) }

func (l *jsonLines) locate(job *rawJob, path string) {
	job.line = l.found[path].line
	for g := range job.TaskGroups {
		group, path := &job.TaskGroups[g], path+".taskgroups."+strconv.Itoa(g)
		group.countLine = l.found[path].lines["count"]
		l.locateServices(group.Services, path)
		for t := range group.Tasks {
			l.locateServices(group.Tasks[t].Services, path+".tasks."+strconv.Itoa(t))
		}
	}
}

func (l *jsonLines) locateServices(services []rawService, path string) {
	for i := range services {
		path := path + ".services." + strconv.Itoa(i)
		services[i].place = l.place(path)
		if sidecar := services[i].Connect.SidecarService; sidecar != nil {
			sidecar.place = l.place(path + ".connect.sidecarservice")
		}
	}
}

func (l *jsonLines) place(path string) place {
	found := l.found[path]
	at := place{line: found.line, lines: map[string]int{}}
	for key, field := range map[string]string{"tags": "tags", "portlabel": "port", "address": "address", "weights": "weights"} {
		if line, ok := found.lines[key]; ok {
			at.lines[field] = line
		}
	}
	for key, line := range l.found[path+".meta"].lines {
		at.lines["meta."+key] = line
	}
	return at
}
