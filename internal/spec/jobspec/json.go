package jobspec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/textfile"
	"consul-auditor/internal/tree"
)

// firstByte tells a JSON value's type without holding the value.
type firstByte byte

func (b *firstByte) UnmarshalJSON(data []byte) error {
	*b = firstByte(data[0])
	return nil
}

// readJSON reads a bare job, or one wrapped as by "nomad job run -output" and "nomad job inspect".
func readJSON(file *spec.File, _ *spec.Set) ([]*RawJob, error) {
	var outer struct{ Job, ID, TaskGroups firstByte }
	if err := json.Unmarshal(file.Text, &outer); err != nil {
		return nil, jsonFault(file, err)
	}
	job := &RawJob{}
	var wrapper []string
	var target any = job
	switch {
	// A deployment has TaskGroups too, as a map, and an allocation has a Job beside its own ID.
	case outer.TaskGroups == '[':
	case outer.Job == '{' && outer.ID == 0:
		wrapper, target = []string{"Job"}, &struct{ Job *RawJob }{job}
	default:
		return nil, spec.ErrOtherKind
	}
	if err := textfile.CheckTokens(file.Text, maxTokens); err != nil {
		return nil, file.Errorf(1, "%v", err)
	}
	err := json.Unmarshal(file.Text, target)
	switch {
	case job.TaskGroups == nil:
		return nil, spec.ErrOtherKind
	case err != nil:
		return nil, jsonFault(file, err)
	}
	doc, err := tree.ParseJSON(file.Text)
	if err != nil {
		return nil, document.Fault(file, err)
	}
	locate(job, doc.Get(wrapper...))
	if job.ID = cmp.Or(job.ID, job.Name); job.ID == "" {
		return nil, file.Errorf(job.line, "the job has no ID")
	}
	return []*RawJob{job}, nil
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

// locate notes the lines of a job's groups and services.
func locate(job *RawJob, at *tree.Node) {
	job.line = lineOf(at)
	for g, groupAt := range at.Get("TaskGroups").Children() {
		if g == len(job.TaskGroups) {
			return
		}
		group := &job.TaskGroups[g]
		group.countLine = lineOf(groupAt.Get("Count"))
		locateServices(group.Services, groupAt)
		tasks := groupAt.Get("Tasks").Children()
		for t := range min(len(tasks), len(group.Tasks)) {
			locateServices(group.Tasks[t].Services, tasks[t])
		}
	}
}

func locateServices(services []rawService, owner *tree.Node) {
	listed := owner.Get("Services").Children()
	for n := range min(len(listed), len(services)) {
		services[n].place = placeOf(listed[n])
		if sidecar := services[n].Connect.SidecarService; sidecar != nil {
			sidecar.place = placeOf(listed[n].Get("Connect", "SidecarService"))
		}
	}
}

func placeOf(service *tree.Node) place {
	at := place{line: lineOf(service), lines: map[string]int{}}
	for key, field := range map[string]string{"Tags": "tags", "PortLabel": "port", "Address": "address", "Weights": "weights"} {
		if value := service.Get(key); value != nil {
			at.lines[field] = value.Line
		}
	}
	for _, value := range service.Get("Meta").Children() {
		at.lines["meta."+value.Key] = value.Line
	}
	return at
}

func lineOf(value *tree.Node) int {
	if value == nil {
		return 0
	}
	return value.Line
}
