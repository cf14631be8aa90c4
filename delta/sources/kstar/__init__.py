"""KSTAR's electron cyclotron emission imaging (ECEI) cameras."""
