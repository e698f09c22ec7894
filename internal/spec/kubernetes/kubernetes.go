// Package kubernetes reads the custom resources of consul-k8s.
package kubernetes

import "consul-auditor/internal/spec"

// Read is a spec.Reader.
func Read(*spec.File) (*spec.Set, error) { return nil, spec.ErrOtherKind }
