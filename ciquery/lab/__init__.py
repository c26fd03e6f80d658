"""What notebooks show. Users reach it through `ciquery.notebook`, `ciquery.answers` and `ciquery.explore`."""
