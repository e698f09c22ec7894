package kubernetes

import (
	"errors"
	"iter"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields that are read, from the generated.proto files of Kubernetes. Its API never changes one.
const (
	envelopeRaw  = 2
	extensionRaw = 1
	eventType    = 1
	eventObject  = 2

	listMeta     = 1
	listItems    = 2
	listVersion  = 2
	listContinue = 3

	objectMeta   = 1
	objectSpec   = 2
	objectStatus = 3

	metaName        = 1
	metaNamespace   = 3
	metaUID         = 5
	metaVersion     = 6
	metaCreated     = 8
	metaDeleted     = 9
	metaLabels      = 11
	metaAnnotations = 12

	entryKey    = 1
	entryValue  = 2
	timeSeconds = 1

	serviceSelector         = 2
	serviceType             = 4
	serviceExternalIPs      = 5
	servicePublishesUnready = 13
	serviceLoadBalancer     = 1
	loadBalancerIngress     = 1
	nodeAddresses           = 5
	nodeAddress             = 2

	podNode           = 10
	podPhase          = 1
	podConditions     = 2
	podHostIP         = 5
	podContainers     = 8
	podInitContainers = 10
	podIPs            = 12
	podIP             = 1
	conditionType     = 1
	conditionStatus   = 2
	conditionMessage  = 6

	containerName      = 1
	containerState     = 2
	containerLastState = 3
	containerRestarts  = 5
	stateWaiting       = 1
	stateRunning       = 2
	stateTerminated    = 3
	waitingReason      = 1
	waitingMessage     = 2
	runningStarted     = 1
	terminatedCode     = 1
	terminatedStarted  = 5
	terminatedFinished = 6
)

// message is a protobuf message, or the value of one field. What is not asked for is stepped over, and costs next to nothing:
// the generated types take twice as long on a pod, leave twelve times the garbage, and add a tenth to the binary.
type message []byte

// errMalformed is what reading a damaged message panics with, so that no field of it passes for absent.
const errMalformed = plainError("a message from the API server is damaged")

// refuseMalformed is deferred by whatever reads messages. It makes that panic the function's error.
func refuseMalformed(err *error) {
	failure := recover()
	if failure == nil {
		return
	}
	if cause, isError := failure.(error); !isError || !errors.Is(cause, errMalformed) {
		panic(failure)
	}
	*err = errMalformed
}

// all yields each value of a field.
func (m message) all(field protowire.Number) iter.Seq[message] {
	return func(yield func(message) bool) {
		for rest := m; len(rest) > 0; {
			number, wireType, size := protowire.ConsumeField(rest)
			if size < 0 {
				panic(errMalformed)
			}
			if number == field {
				_, _, tagSize := protowire.ConsumeTag(rest)
				value := rest[tagSize:size]
				if wireType == protowire.BytesType {
					value, _ = protowire.ConsumeBytes(value)
				}
				if !yield(value) {
					return
				}
			}
			rest = rest[size:]
		}
	}
}

// get follows fields down, and gives nil if one is absent.
func (m message) get(path ...protowire.Number) message {
	if len(path) == 0 {
		return m
	}
	for value := range m.all(path[0]) {
		return value.get(path[1:]...)
	}
	return nil
}

func (m message) text(path ...protowire.Number) string { return string(m.get(path...)) }

func (m message) number(path ...protowire.Number) int64 {
	n, _ := protowire.ConsumeVarint(m.get(path...))
	return int64(n)
}

func (m message) time(path ...protowire.Number) time.Time {
	if seconds := m.get(path...).number(timeSeconds); seconds > 0 {
		return time.Unix(seconds, 0)
	}
	return time.Time{}
}

// lookUp gives the value of a key in a field that is a map.
func (m message) lookUp(field protowire.Number, key string) string {
	for entry := range m.all(field) {
		if string(entry.get(entryKey)) == key {
			return entry.text(entryValue)
		}
	}
	return ""
}

// pairs lists a field that is a map as KEY=VALUE.
func (m message) pairs(field protowire.Number) []string {
	var pairs []string
	for entry := range m.all(field) {
		pairs = append(pairs, string(entry.get(entryKey))+"="+string(entry.get(entryValue)))
	}
	return pairs
}
