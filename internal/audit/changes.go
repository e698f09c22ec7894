package audit

type changeIndex struct{}

func (p *pass) summariseChurn() {}
