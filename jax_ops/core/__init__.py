"""What every operator shares: choosing an implementation, lowering, batching and derivatives."""
