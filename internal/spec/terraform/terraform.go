// Package terraform reads the state and plans of Terraform and OpenTofu.
package terraform

import "consul-auditor/internal/spec"

// Read is a spec.Reader.
func Read(*spec.File) (*spec.Set, error) { return nil, spec.ErrOtherKind }
