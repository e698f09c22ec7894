package catalog

import (
	"hash/crc32"
	"regexp"
	"strings"
	"sync"
)

var namesRelease = sync.OnceValue(func() *regexp.Regexp {
	const word = `(^|[-_.])(version|build|commit|sha|revision|release|image)($|[-_.=:])`
	const number = `^(v\d+(\.\d+){0,2}|\d+(\.\d+){1,2})([-+].*)?$`
	return regexp.MustCompile(`(?i)` + word + `|` + number)
})

// NamesRelease reports whether a tag, or a meta key, says which release of a service an instance runs.
func NamesRelease(text string) bool { return namesRelease().MatchString(text) }

// Release digests what an instance says of the release that it runs. Instances that differ in it are from
// different deploys. So few bits are useless for guessing a value.
func (i *Instance) Release() uint16 {
	var sum uint32
	add := func(text string) { sum += crc32.ChecksumIEEE([]byte(text)) }
	for _, tag := range i.Tags {
		if NamesRelease(tag) {
			add(tag)
		}
	}
	for key, value := range i.Meta {
		if NamesRelease(key) {
			add(key + "=" + value)
		}
	}
	// A pod is named after its ReplicaSet or Job, which each rollout makes anew.
	if pod := i.Pod(); pod != "" {
		add(pod[:max(0, strings.LastIndexByte(pod, '-'))])
	}
	return uint16(sum)
}

// Pod names the Kubernetes pod behind an instance as NAMESPACE/NAME, or is "".
func (i *Instance) Pod() string {
	if name := i.Meta["pod-name"]; name != "" {
		return i.Meta["k8s-namespace"] + "/" + name
	}
	if name := i.Meta["external-k8s-ref-name"]; name != "" {
		return i.Meta["external-k8s-ns"] + "/" + name
	}
	return ""
}
