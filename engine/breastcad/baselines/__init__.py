"""The comparison networks and tables of Caballo 2021 and Tan 2017. Serving never imports these."""
